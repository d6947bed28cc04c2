# The second: the same data, another value error
name: ve_pair_2
_target_: torchtd.envs.counterexamples.ve_pair
second: true
