# MinAtar in tensors: env.game=asterix, breakout, freeway, seaquest or space_invaders
defaults:
  - override /net@_global_.net: auto
  - override /optim@_global_.optim: auto
  - _self_
name: minatar
_target_: torchtd.envs.minatar.MinAtar
game: breakout
