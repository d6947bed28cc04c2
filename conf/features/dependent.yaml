# Overlapping features, too few for the true values
name: dependent
_target_: torchtd.features.of_states.dependent
