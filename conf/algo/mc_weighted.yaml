# Tabular Monte Carlo with weighted importance sampling
name: mc_weighted
rule: weighted_sampling
