# Five states, off-policy; features=tabular, inverted or dependent
name: random_walk
