# Eight states, off-policy, with random features for each seed
name: collision
