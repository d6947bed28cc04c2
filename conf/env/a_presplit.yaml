# Where the Bellman error's minimum is the wrong values
name: a_presplit
_target_: torchtd.envs.counterexamples.a_presplit
