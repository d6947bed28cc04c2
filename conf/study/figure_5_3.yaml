# Blackjack: ordinary against weighted importance sampling
title: Figure 5.3 of Sutton & Barto. Weighted importance sampling errs far less at first.
source: >
  The book shows only curves. The published values are an independent simulation of them with far
  more runs. Rare large weights dominate the first, so 100 runs mostly fall short of it.
keys: env=blackjack episodes=10000 eval_per_decade=100 num_seeds=100 metrics=[rmsve]
methods:
  ordinary: algo=mc_ordinary
  weighted: algo=mc_weighted
score: final
figure: torchtd.studies.book_figures.blackjack
published:
  ordinary, RMS error at first: 3.25
  weighted, RMS error at first: 0.44
  ordinary, RMS error at last: 0.03
  weighted, RMS error at last: 0.03
