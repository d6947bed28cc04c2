# A random continuing MDP of any size
name: random_mdp
states: 30
actions: 2
branching: 5
num_features: 8
mdp_seed: 0
