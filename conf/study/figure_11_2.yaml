# Baird: semi-gradient TD diverges
title: Figure 11.2 of Sutton & Barto. On Baird's counterexample TD diverges, and so does DP.
source: The book shows only curves. The published values are an independent exact calculation of them.
keys: env=baird steps=1000 eval_every=5
methods:
  TD: algo=td optim.lr=0.01
problems:
  off-policy TD: updates=sampled
  DP: updates=expected
score: final
figure: torchtd.studies.book_figures.baird_weights
published:
  DP, final w1: 114.43372
  DP, final w7: 6.85003
  DP, final w8: 335.00121
