# A random continuing MDP of any size
name: random_mdp
_target_: torchtd.envs.benchmarks.random_mdp
states: 30
actions: 2
branching: 5
num_features: 8
mdp_seed: 0
