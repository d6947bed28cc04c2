# Tabular Monte Carlo with ordinary importance sampling
name: mc_ordinary
rule: ordinary_sampling
