# Which of the linear results survive an MLP?
title: Which of the linear results survive an MLP?
source: There are no published values. The question is our own.
keys: net=mlp num_seeds=30
problems:
  Baird:
    keys: env=baird steps=20000 eval_every=200 metrics=[rmsve] optim.lr=[0.0003,0.001,0.003,0.01,0.03]
    methods: &prediction
      TD: algo=td
      TDC: algo=tdc
      TDRC: algo=tdrc
      ETD: algo=etd
  Collision:
    keys: env=collision steps=20000 eval_every=200 metrics=[rmsve] optim.lr=[0.001,0.003,0.01,0.03,0.1]
    methods: *prediction
  spiral:
    keys: env=spiral updates=expected steps=100000 eval_every=1000 metrics=[rmsve]
    score: final
    methods:
      TD, on the spiral: algo=td net=spiral num_seeds=1
      exact TDC, on the spiral: algo=nonlinear_tdc net=spiral num_seeds=1
      TD: algo=td
      TDC: algo=tdc
  CartPole:
    keys: env=cartpole +preset=five_step steps=100000
    score: final
    methods:
      DQN: algo=dqn
      QRC: algo=qrc
