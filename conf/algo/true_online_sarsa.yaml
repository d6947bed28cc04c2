# True online Sarsa(λ), for linear action values
defaults:
  - override /net@_global_.net: linear
  - override /optim@_global_.optim: sgd
  - _self_
name: true_online_sarsa
rule: true_online
target: sarsa
lam: auto
