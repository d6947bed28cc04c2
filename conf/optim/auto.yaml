# sgd for a table; else adam
defaults:
  - adam
  - _self_
name: auto
