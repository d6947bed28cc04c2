# Q-learning with a network, replay and a target network
defaults:
  - override /net@_global_.net: mlp
  - override /optim@_global_.optim: adam
  - _self_
name: dqn
target: greedy
cut: retrace
target_every: auto
replay: auto
batch_size: auto
learning_starts: auto
normalize: auto
