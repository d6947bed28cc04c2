# The value error cannot be learned from data: the first process
name: ve_pair_1
_target_: torchtd.envs.counterexamples.ve_pair
