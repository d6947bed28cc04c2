# A thousand states seen as ten groups
name: random_walk_1000
_target_: torchtd.envs.benchmarks.random_walk_1000
