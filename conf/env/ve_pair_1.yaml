# The value error cannot be learned from data: the first process
name: ve_pair_1
