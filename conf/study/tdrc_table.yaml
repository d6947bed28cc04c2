# Table 1 of the TDRC paper: six methods on five problems
title: Table 1 of Ghiassian et al. (2020). RMSPBE averaged over the run, at the best α and η.
source: >
  The published digits are quoted at second hand. On Boyan, which is on-policy, the paper gives HTD
  and V-trace as TD. The paper ranks settings whose error grows, as TD's does on Baird, so here
  only a run whose weights pass 10⁶ counts as diverged.
keys: >
  optim=adagrad optim.lr=[0.0078125,0.015625,0.03125,0.0625,0.125,0.25,0.5,1]
  num_seeds=200 eval_every=10 metrics=[rmspbe] divergence.error_factor=null divergence.weight_norm=1e6
problems:
  tabular: env=random_walk features=tabular steps=3000
  inverted: env=random_walk features=inverted steps=3000
  dependent: env=random_walk features=dependent steps=3000
  Boyan: env=boyan_tdrc steps=10000
  Baird: env=baird steps=5000
methods:
  GTD2: algo=gtd2 algo.aux_lr_ratio=[0.015625,0.03125,0.0625,0.125,0.25,0.5,1,2,4,8,16,32,64]
  TDC: algo=tdc algo.aux_lr_ratio=[1,2,4,8,16,32,64]
  HTD: algo=htd algo.aux_lr_ratio=[0.015625,0.03125,0.0625,0.125,0.25,0.5,1,2,4,8,16,32,64]
  TD: algo=td
  V-trace: algo=vtrace
  TDRC: algo=tdrc algo.aux_lr_ratio=1
published:
  tabular, GTD2: 0.079
  tabular, TDC: 0.063
  tabular, HTD: 0.048
  tabular, TD: 0.046
  tabular, V-trace: 0.06
  tabular, TDRC: 0.049
  inverted, GTD2: 0.063
  inverted, TDC: 0.053
  inverted, HTD: 0.048
  inverted, TD: 0.051
  inverted, V-trace: 0.059
  inverted, TDRC: 0.047
  dependent, GTD2: 0.041
  dependent, TDC: 0.034
  dependent, HTD: 0.025
  dependent, TD: 0.024
  dependent, V-trace: 0.038
  dependent, TDRC: 0.026
  Boyan, GTD2: 0.269
  Boyan, TDC: 0.639
  Boyan, HTD: 0.248
  Boyan, TD: 0.248
  Boyan, V-trace: 0.248
  Boyan, TDRC: 0.222
  Baird, GTD2: 0.357
  Baird, TDC: 0.196
  Baird, HTD: 2.123
  Baird, TD: 4.101
  Baird, V-trace: 4.101
  Baird, TDRC: 0.242
