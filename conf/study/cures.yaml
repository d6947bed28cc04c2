# What keeps TD with an MLP from diverging off-policy, and at what cost?
title: TD, the other families and the cures, with an MLP on finite off-policy problems
source: There are no published values. docs/networks.md discusses these.
keys: >
  net=mlp steps=20000 eval_every=1000 num_seeds=30 metrics=[rmsve]
  optim.lr=[0.0001,0.0003,0.001,0.003,0.01,0.03,0.1,0.3]
score: final
methods: &methods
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
  Baird:
    keys: env=baird
    methods: &continuing
      <<: *methods
      reward centering: algo=td algo.centering=true
  Collision: env=collision
  random MDP 1:
    keys: env=random_mdp env.mdp_seed=1
    methods: *continuing
  random MDP 2:
    keys: env=random_mdp env.mdp_seed=2 env.gamma=0.99
    methods: *continuing
  random MDP 3:
    keys: env=random_mdp env.mdp_seed=3 env.gamma=0.99 env.actions=4 env.branching=2
    methods: *continuing
figure: torchtd.studies.network_figures.cures
