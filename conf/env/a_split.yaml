# Where the naive residual gradient finds the wrong values
name: a_split
_target_: torchtd.envs.counterexamples.a_split
