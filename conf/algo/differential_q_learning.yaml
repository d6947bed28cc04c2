# Q-learning for average reward
name: differential_q_learning
target: greedy
cut: retrace
differential: true
