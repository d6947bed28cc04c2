# Any Gymnasium environment with discrete actions: env.id=ID
defaults:
  - override /net@_global_.net: auto
  - override /optim@_global_.optim: auto
  - _self_
name: gym
id: null
kwargs: {}  # for gymnasium.make, as in +env.kwargs.is_slippery=false
time_limit: auto  # the registered one; 0 for none
action_mask: true  # keep to the allowed actions, if the environment says which they are
policy: null  # to predict: probabilities, a run folder or package.function; else uniform
