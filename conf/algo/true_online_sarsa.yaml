# True online Sarsa(λ), for linear action values
name: true_online_sarsa
rule: true_online
target: sarsa
lam: auto
