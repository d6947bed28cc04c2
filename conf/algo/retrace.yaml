# Retrace(λ) for state values
name: retrace
cut: retrace
lam: 0.9
