# Stream Q(λ): Watkins's traces, with an optimizer that bounds each weight's step
defaults:
  - override /net@_global_.net: mlp
  - override /optim@_global_.optim: peak
  - _self_
name: stream_q
target: greedy
cut: retrace
lam: 0.8
normalize: auto
