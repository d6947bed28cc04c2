# Eight states, off-policy, with random features for each seed
name: collision
_target_: torchtd.envs.benchmarks.collision
