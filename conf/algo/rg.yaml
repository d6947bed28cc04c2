# Residual gradient with two independent successors
name: rg
rule: residual
