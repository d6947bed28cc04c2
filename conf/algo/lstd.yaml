# Least-squares TD: linear, with no step size
defaults:
  - override /net@_global_.net: linear
  - _self_
name: lstd
rule: lstd
