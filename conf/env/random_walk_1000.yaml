# A thousand states seen as ten groups
name: random_walk_1000
