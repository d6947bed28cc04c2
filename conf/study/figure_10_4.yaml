# Mountain Car: the effect of n and α on early learning
title: Figure 10.4 of Sutton & Barto. Over the first 50 episodes an intermediate n is best.
source: >
  The published value is read off a public replication. The book's axis is 8α. Episodes are
  truncated after 5,000 steps, which only unstable settings reach.
keys: algo=sarsa env=mountain_car episodes=50 num_seeds=100 eval.episodes=0 env.time_limit=5000
methods:
  n = 1: algo.n=1 optim.lr=[0.05,0.075,0.1,0.125,0.15,0.175,0.2]
  n = 2: algo.n=2 optim.lr=[0.0375,0.05,0.075,0.1,0.125,0.15,0.175]
  n = 4: algo.n=4 optim.lr=[0.025,0.0375,0.05,0.075,0.1,0.125,0.15]
  n = 8: algo.n=8 optim.lr=[0.0125,0.025,0.0375,0.05,0.0625,0.075,0.1]
  n = 16: algo.n=16 optim.lr=[0.00625,0.0125,0.01875,0.025,0.0375,0.05,0.0625]
metric: episode_length
figure: sensitivity
axes: {xscale: linear, yscale: linear, ylim: [210, 310], xlim: [0, 0.21]}
published:
  n = 4: 222
