# Action-dependent bootstrapping for action values; algo.lam is ζ
name: abq
target: greedy
cut: action_dependent
lam: 0.4
