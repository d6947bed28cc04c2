# Action-dependent bootstrapping; algo.lam is ζ
name: abtd
cut: action_dependent
lam: 0.9
