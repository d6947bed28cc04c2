# Three states on which nonlinear on-policy TD diverges
defaults:
  - override /net@_global_.net: spiral
  - _self_
name: spiral
_target_: torchtd.envs.counterexamples.spiral
