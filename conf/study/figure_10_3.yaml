# Mountain Car: one-step against eight-step Sarsa
title: Figure 10.3 of Sutton & Barto. Eight-step Sarsa learns faster than one-step, and ends better.
source: The published value for n = 1 is read off a public replication.
keys: algo=sarsa env=mountain_car episodes=500 num_seeds=100 eval.episodes=0
methods:
  n = 1: algo.n=1 optim.lr=0.0625
  n = 8: algo.n=8 optim.lr=0.0375
metric: episode_length
figure: torchtd.studies.book_figures.late_episodes
published:
  n = 1, last 20 episodes: 120
  n = 8, last 20 episodes: below that
