# Discounted value is proportional to average reward
title: Section 10.4 of Sutton & Barto. Over its own states, a policy's discounted value is r(π) / (1 − γ).
source: The ratio is that of the mean discounted value to the average reward, over 30 random policies.
figure: torchtd.studies.theory_figures.discounting
published:
  γ = 0.5, least ratio: 2
  γ = 0.5, greatest ratio: 2
  γ = 0.9, least ratio: 10
  γ = 0.9, greatest ratio: 10
  γ = 0.99, least ratio: 100
  γ = 0.99, greatest ratio: 100
