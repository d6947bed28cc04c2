# The geometry of linear values, from a real three-state problem
title: Figure 11.3 of Sutton & Barto, to scale. The four objectives have four different minima.
source: >
  The problem is a ring of three states with features (1, 0), (1, 1) and (0, 2), and γ = 0.8. A step
  moves on with probability ½, and leaving the last state pays 1.
figure: torchtd.studies.theory_figures.geometry
published:
  RMSPBE at the TD fixed point: 0
