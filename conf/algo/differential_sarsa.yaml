# Sarsa for average reward; algo.n for more steps
name: differential_sarsa
target: sarsa
differential: true
