# linear, which is a table, for up to 16,384 discrete states; else mlp
defaults:
  - linear
  - mlp
  - _self_
name: auto
