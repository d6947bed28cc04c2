# Blackjack from one state, off-policy
name: blackjack
_target_: torchtd.envs.monte_carlo.blackjack
