# Baird: emphatic TD converges in expectation
title: Figure 11.6 of Sutton & Barto. In expectation, emphatic TD takes the value error to zero.
source: >
  The book shows only curves. The published values are their limit, (22/13)(1, …, 1, 4, −2). Each of
  our sweeps uses the long-run emphasis, so the path to that limit may differ from the book's.
keys: env=baird steps=1000 eval_every=2
methods:
  ETD: algo=etd optim.lr=0.03
problems:
  expected ETD: updates=expected
score: final
figure: torchtd.studies.book_figures.baird_weights
published:
  expected ETD, final w1: 1.69231
  expected ETD, final w7: 6.76923
  expected ETD, final w8: -3.38462
  expected ETD, final rmsve: 0
