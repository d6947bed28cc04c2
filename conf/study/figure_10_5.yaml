# Access control: the policy and values of differential Sarsa
title: Figure 10.5 of Sutton & Barto. Differential Sarsa on the access-control queue.
source: >
  The book's 2.31 is one noisy reading of the learned average, and so is ours. In the long run, no
  policy earns more than 2.647 under the book's ε = 0.1.
keys: >
  env=access_control steps=2e6 optim.lr=0.01 algo.reward_lr_ratio=1 algo.epsilon=0.1
methods:
  differential Sarsa: algo=differential_sarsa
metric: gain
score: final
figure: torchtd.studies.book_figures.access_control
published:
  learned average reward: 2.31
