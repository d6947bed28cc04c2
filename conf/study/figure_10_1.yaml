# Mountain Car: the cost to go as one run learns
title: Figure 10.1 of Sutton & Barto. The cost to go, −max q, during one run of Sarsa with tiles.
source: >
  The published values are the tops of the book's axes, quoted from memory. They come from one run
  with no stated step size.
keys: env=mountain_car optim.lr=0.0375 eval.episodes=0
methods:
  Sarsa: algo=sarsa
problems:
  step 428: steps=428 eval_every=428
  episode 12: episodes=12
  episode 104: episodes=104
  episode 1000: episodes=1000 eval_every=10
  episode 9000: episodes=9000 eval_every=100
metric: reward_rate
figure: torchtd.studies.book_figures.cost_to_go
published:
  step 428, highest cost: 4
  episode 12, highest cost: 27
  episode 104, highest cost: 46
  episode 1000, highest cost: 104
  episode 9000, highest cost: 120
