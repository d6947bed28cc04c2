# The second: the same data, another minimum
name: be_pair_2
