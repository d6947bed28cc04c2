# Gradient Monte Carlo, with per-decision ratios
name: mc
lam: 1
episodic: true
