# One feature per state
name: tabular
