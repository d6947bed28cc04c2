# The second: the same data, another value error
name: ve_pair_2
