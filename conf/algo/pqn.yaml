# PQN: λ-returns on rollouts from many environments, with layer norm and no replay
defaults:
  - override /net@_global_.net: mlp
  - override /optim@_global_.optim: radam
  - _self_
name: pqn
target: greedy
cut: peng
lam: auto
rollout: auto
normalize: auto
