# sgd for a table; else adam
defaults:
  - sgd
  - adam
  - _self_
name: auto
