# The problem's own features, or its observations as they are
name: own
_target_: torchtd.features.of_states.own
