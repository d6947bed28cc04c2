# @package _global_
# algo=dqn env=minatar with the settings of the MinAtar paper (Young & Tian 2019)
defaults:
  - override /optim: rmsprop
steps: 1000000
algo:
  error: huber
  replay: 100000
  batch_size: 32
  learning_starts: 5000
  target_every: 1000
  epsilon: 0.1
  explore_steps: 100000
env:
  minimal_actions: false
optim:
  lr: 0.00025
  alpha: 0.95
  eps: 0.01
  centered: true
