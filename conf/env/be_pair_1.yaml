# The Bellman error cannot be learned from data: the first process
name: be_pair_1
_target_: torchtd.envs.counterexamples.be_pair
