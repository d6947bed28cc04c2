# Residual-gradient Q-learning; unbiased where dynamics are deterministic
name: residual_q
target: greedy
rule: naive_residual
