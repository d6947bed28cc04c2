# The deadly triad on Baird, with each leg removed in turn
title: Section 11.3 of Sutton & Barto. TD diverges on Baird only with all three legs of the triad.
source: >
  The updates are expected ones, since sampled returns without bootstrapping have a vast variance
  here. On-policy, the target policy is the behaviour policy.
keys: algo=td env=baird updates=expected steps=10000 eval_every=50 optim.lr=0.1
methods:
  all three legs: ""
  no approximation: features=tabular optim.lr=0.5
  no bootstrapping: algo.lam=1
  on-policy: env.on_policy=true
by: [env.on_policy]
score: final
axes: {yscale: log, ylim: [1.0e-3, 1.0e+4]}
published:
  all three legs: diverges
  no approximation: converges
  no bootstrapping: converges
  on-policy: converges
