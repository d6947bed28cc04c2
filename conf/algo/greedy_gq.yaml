# Greedy-GQ: gradient-TD Q-learning
name: greedy_gq
target: greedy
rule: tdc
