# Linear weighted importance sampling, WIS-GTD(λ)
defaults:
  - override /net@_global_.net: linear
  - _self_
name: wis_gtd
rule: tdc
usage: true
