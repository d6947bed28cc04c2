# The cliff: the safe path against the optimal one
name: cliff_walking
_target_: torchtd.envs.finite_control.cliff_walking
