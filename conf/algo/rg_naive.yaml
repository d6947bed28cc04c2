# Residual gradient with one successor: descends the TD error
name: rg_naive
rule: naive_residual
