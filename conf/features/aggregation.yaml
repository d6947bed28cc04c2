# One feature per cell of a grid
name: aggregation
_target_: torchtd.features.Aggregation
