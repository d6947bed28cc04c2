# The cliff: the safe path against the optimal one
name: cliff_walking
