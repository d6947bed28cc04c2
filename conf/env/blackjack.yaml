# Blackjack from one state, off-policy
name: blackjack
