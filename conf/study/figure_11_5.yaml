# Baird: TDC drives the projected Bellman error to zero
title: Figure 11.5 of Sutton & Barto. TDC takes the PBE to zero, while the value error stays near 2.
source: The book shows only curves. The published values are an independent exact calculation of them.
keys: env=baird steps=1000 eval_every=5
methods:
  TDC: algo=tdc optim.lr=0.005 algo.aux_lr_ratio=10
problems:
  TDC: updates=sampled
  expected TDC: updates=expected
score: final
figure: torchtd.studies.book_figures.baird_weights
published:
  expected TDC, final rmsve: 1.93546
  expected TDC, final rmspbe: 0.007379
