# Overlapping features, too few for the true values
name: dependent
