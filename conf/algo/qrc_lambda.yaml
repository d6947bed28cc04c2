# Streaming QRC(λ): traces in place of replay
defaults:
  - override /net@_global_.net: mlp
  - override /optim@_global_.optim: sgd
  - _self_
name: qrc_lambda
target: greedy
rule: streaming_tdrc
cut: retrace
lam: 0.8
aux: network
normalize: auto
