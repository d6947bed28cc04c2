# Mountain Car: Sarsa with tiles at three step sizes
title: Figure 10.2 of Sutton & Barto. Sarsa with tiles on Mountain Car.
source: The published values are read off a public replication.
keys: algo=sarsa env=mountain_car episodes=500 num_seeds=100 eval.episodes=0
methods:
  α = 0.1/8: optim.lr=0.0125
  α = 0.2/8: optim.lr=0.025
  α = 0.5/8: optim.lr=0.0625
metric: episode_length
figure: torchtd.studies.book_figures.late_episodes
published:
  α = 0.1/8, last 20 episodes: 140
  α = 0.2/8, last 20 episodes: 130
  α = 0.5/8, last 20 episodes: 120
