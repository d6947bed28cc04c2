# One state, on which ordinary importance sampling has infinite variance
name: infinite_variance
_target_: torchtd.envs.monte_carlo.infinite_variance
