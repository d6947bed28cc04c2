# One feature per cell of a grid
name: aggregation
