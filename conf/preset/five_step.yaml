# @package _global_
# dqn, qc or qrc with 5-step returns that are not corrected for exploration. They often learn
# sooner, but their values are no longer the greedy policy's.
algo:
  n: 5
  cut: uncorrected
env:
  gamma: 0.99
