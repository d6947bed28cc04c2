# Any Gymnasium environment with discrete actions: env.id=ID
defaults:
  - override /net@_global_.net: mlp
  - override /optim@_global_.optim: adam
  - _self_
name: gym
id: null
kwargs: {}  # for gymnasium.make, as in +env.kwargs.is_slippery=false
time_limit: auto  # the registered one; 0 for none
policy: null  # to predict: probabilities, a run folder or package.function; else uniform
