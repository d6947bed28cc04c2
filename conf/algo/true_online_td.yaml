# True online TD(λ), for linear values
defaults:
  - override /net@_global_.net: linear
  - override /optim@_global_.optim: sgd
  - _self_
name: true_online_td
rule: true_online
lam: auto
