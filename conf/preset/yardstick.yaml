# @package _global_
# The deep study of the speed benchmark: algo=qrc env=cartpole +preset=yardstick
algo:
  n: 1
  replay: 10000
  batch_size: 32
  learning_starts: 0
  epsilon: 0.1
  explore_steps: 0
env:
  gamma: 0.99
  time_limit: 0
eval:
  max_steps: 500
features:
  name: own
net:
  hidden: [64, 64]
optim:
  lr: 0.001
  decay_steps: 0
