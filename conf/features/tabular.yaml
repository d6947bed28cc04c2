# One feature per state
name: tabular
_target_: torchtd.features.of_states.tabular
