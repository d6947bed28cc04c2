# Sarsa; algo.lam or algo.n for more steps
name: sarsa
target: sarsa
