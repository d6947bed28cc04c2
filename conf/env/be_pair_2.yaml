# The second: the same data, another minimum
name: be_pair_2
_target_: torchtd.envs.counterexamples.be_pair
second: true
