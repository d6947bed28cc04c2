# One state, on which ordinary importance sampling has infinite variance
name: infinite_variance
