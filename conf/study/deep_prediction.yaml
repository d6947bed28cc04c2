# How close does each method bring an MLP to a competent policy's true values?
title: RMSVE with an MLP, Adam and replay. The behaviour takes a share ε of uniform actions.
source: There are no published values. docs/networks.md discusses these.
keys: >
  net=mlp net.hidden=[32,32] optim=adam algo.replay=10000 algo.batch_size=16 env.gamma=0.99
  steps=20000 eval_every=2000 num_seeds=4 metrics=[rmsve] optim.lr=[0.0001,0.0003,0.001,0.003,0.01]
score: final
fresh_seeds: 30
methods:
  TD: algo=td
  residual gradient: algo=rg
  GTD2: algo=gtd2
  TDC: algo=tdc
  TDRC: algo=tdrc
  exact GTD2: algo=nonlinear_gtd2
  exact TDC: algo=nonlinear_tdc
  ETD: algo=etd
  truncated ETD: algo=truncated_etd
  learned ETD: algo=learned_etd
  soft target, ridge: algo=td algo.target_rate=0.01 algo.ridge=0.01
  layer norm, ridge: algo=td net.layer_norm=true algo.ridge=0.01
  iterated TD: algo=iterated_td algo.target_every=100
problems:
  Mountain Car, ε = 0: env=mountain_car env.policy=torchtd.envs.competent.mountain_car algo.epsilon=0
  Mountain Car, ε = 0.1: env=mountain_car env.policy=torchtd.envs.competent.mountain_car algo.epsilon=0.1
  Mountain Car, ε = 0.5: env=mountain_car env.policy=torchtd.envs.competent.mountain_car algo.epsilon=0.5
  CartPole, ε = 0: env=cartpole env.policy=torchtd.envs.competent.cartpole algo.epsilon=0
  CartPole, ε = 0.1: env=cartpole env.policy=torchtd.envs.competent.cartpole algo.epsilon=0.1
  CartPole, ε = 0.5: env=cartpole env.policy=torchtd.envs.competent.cartpole algo.epsilon=0.5
  Acrobot, ε = 0: env=acrobot env.policy=torchtd.envs.competent.acrobot algo.epsilon=0
  Acrobot, ε = 0.1: env=acrobot env.policy=torchtd.envs.competent.acrobot algo.epsilon=0.1
  Acrobot, ε = 0.5: env=acrobot env.policy=torchtd.envs.competent.acrobot algo.epsilon=0.5
  Puddle World, ε = 0: env=puddle_world env.policy=torchtd.envs.competent.puddle_world algo.epsilon=0
  Puddle World, ε = 0.1: env=puddle_world env.policy=torchtd.envs.competent.puddle_world algo.epsilon=0.1
  Puddle World, ε = 0.5: env=puddle_world env.policy=torchtd.envs.competent.puddle_world algo.epsilon=0.5
figure: torchtd.studies.network_figures.deep_prediction
