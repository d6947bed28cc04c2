# QC with regularised corrections; needs no target network
defaults:
  - override /net@_global_.net: mlp
  - override /optim@_global_.optim: adam
  - _self_
name: qrc
target: greedy
rule: tdrc
replay: auto
batch_size: auto
learning_starts: auto
normalize: auto
