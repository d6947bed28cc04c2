# A-split and A-presplit: residual gradients settle on the wrong values
title: Examples 11.2 and 11.3 of Sutton & Barto. The least TDE, and the least BE, are wrong values.
source: The published values are the book's.
keys: updates=expected steps=1000 optim.lr=0.5
problems:
  A-split: env=a_split
  A-presplit: env=a_presplit
methods:
  TD: algo=td
  naive residual: algo=rg_naive
  residual: algo=rg
score: final
figure: torchtd.studies.book_figures.split_values
published:
  A-split, naive residual, A: 0.5
  A-split, naive residual, B: 0.75
  A-split, naive residual, C: 0.25
  A-split, residual, B: 1
  A-split, residual, C: 0
  A-presplit, TD, B: 1
  A-presplit, TD, C: 0
  A-presplit, residual, A: 0.5
  A-presplit, residual, B: 0.75
  A-presplit, residual, C: 0.25
