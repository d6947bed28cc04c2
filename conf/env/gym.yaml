# Any Gymnasium environment with discrete actions: env.id=ID
defaults:
  - override /net@_global_.net: auto
  - override /optim@_global_.optim: auto
  - _self_
name: gym
_target_: torchtd.envs.gym_source.GymSource
id: null
kwargs: {}  # for gymnasium.make, as in +env.kwargs.is_slippery=false
action_mask: true  # keep to the allowed actions, if the environment says which they are
