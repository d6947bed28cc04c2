# A queue for ten servers: a continuing task
name: access_control
_target_: torchtd.envs.finite_control.access_control
