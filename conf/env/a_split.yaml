# Where the naive residual gradient finds the wrong values
name: a_split
