# Q-learning with gradient correction, a network and replay
defaults:
  - override /net@_global_.net: mlp
  - override /optim@_global_.optim: adam
  - _self_
name: qc
target: greedy
rule: tdc
replay: auto
batch_size: auto
learning_starts: auto
normalize: auto
