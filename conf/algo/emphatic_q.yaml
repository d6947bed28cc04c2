# Q-learning under the emphatic weighting
name: emphatic_q
target: greedy
emphasis: true
emphasis_beta: 0.5
