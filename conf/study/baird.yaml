# TD diverges on Baird's counterexample, with and without a network. TDC and TDRC do not
title: Baird's counterexample, with linear values and with a network
keys: env=baird num_seeds=100 metrics=[rmsve]
score: final
problems:
  linear values:
    keys: steps=2000 eval_every=20 optim.lr=0.005
    axes: {yscale: log, ylim: [1, 1000], ylabel: value error (RMSVE)}
  a neural network:
    keys: net=mlp steps=10000 eval_every=100 optim.lr=0.001
    axes: {yscale: log, ylim: [0.1, 100], ylabel: value error (RMSVE)}
methods:
  TD: algo=td
  TDC: algo=tdc
  TDRC: algo=tdrc
