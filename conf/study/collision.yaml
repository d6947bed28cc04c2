# Collision: nine off-policy methods, with and without traces
title: Ghiassian & Sutton (2021). RMSVE on Collision, averaged over 20,000 steps.
source: The published values are read off the paper's plots.
keys: >
  env=collision steps=20000 num_seeds=200 metrics=[rmsve]
  optim.lr=[0.0009765625,0.001953125,0.00390625,0.0078125,0.015625,0.03125,0.0625,0.125]
problems:
  λ = 0: algo.lam=0
  λ = 1: algo.lam=1
methods:
  TD: algo=td
  TDC: algo=tdc algo.aux_lr_ratio=[0.015625,0.25,4]
  GTD2: algo=gtd2 algo.aux_lr_ratio=[0.015625,0.25,4]
  HTD: algo=htd algo.aux_lr_ratio=[0.015625,0.25,4]
  TDRC: algo=tdrc
  ETD: algo=etd
  tree backup: algo=tree_backup
  Retrace: algo=retrace
  ABTD: algo=abtd
figure: sensitivity
axes: {yscale: linear, ylim: [0, 0.8]}
published:
  λ = 0, TD: 0.32
  λ = 0, TDC: 0.32
  λ = 0, GTD2: 0.32
  λ = 0, HTD: 0.32
  λ = 0, TDRC: 0.32
  λ = 0, ETD: 0.12
  λ = 0, tree backup: 0.32
  λ = 0, Retrace: 0.32
  λ = 0, ABTD: 0.32
  λ = 1, TD: 0.105
  λ = 1, TDC: 0.105
  λ = 1, GTD2: 0.105
  λ = 1, HTD: 0.105
  λ = 1, TDRC: 0.105
  λ = 1, ETD: 0.105
  λ = 1, tree backup: 0.16
  λ = 1, Retrace: 0.16
  λ = 1, ABTD: 0.16
