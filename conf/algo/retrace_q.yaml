# Retrace(λ) towards the greedy policy
name: retrace_q
target: greedy
cut: retrace
lam: auto
