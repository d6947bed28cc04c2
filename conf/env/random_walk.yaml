# Five states, off-policy; features=tabular, inverted or dependent
name: random_walk
_target_: torchtd.envs.benchmarks.random_walk
