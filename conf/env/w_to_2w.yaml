# One off-policy transition from w to 2w: the smallest divergence
name: w_to_2w
_target_: torchtd.envs.counterexamples.w_to_2w
