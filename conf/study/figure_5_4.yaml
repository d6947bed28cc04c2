# Ordinary importance sampling with infinite variance
title: Figure 5.4 of Sutton & Barto. Ten runs of ordinary importance sampling never settle.
source: The book runs for 10⁸ episodes, which episodes=1e8 does too.
keys: env=infinite_variance episodes=1e7 eval_per_decade=200 num_seeds=10 metrics=[rmsve,w1]
methods:
  ordinary: algo=mc_ordinary
  weighted: algo=mc_weighted
score: final
figure: torchtd.studies.book_figures.infinite_variance
published:
  ordinary, largest error at last: stays large
  weighted, largest error at last: 0
