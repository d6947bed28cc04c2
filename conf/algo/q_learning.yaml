# Q-learning; with algo.lam, Watkins's Q(λ)
name: q_learning
target: greedy
cut: retrace
