# One off-policy transition from w to 2w: the smallest divergence
name: w_to_2w
