# Every-visit Monte Carlo control with a constant step size
name: mc_control
target: sarsa
lam: 1
episodic: true
