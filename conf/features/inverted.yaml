# Every feature but the state's own
name: inverted
_target_: torchtd.features.of_states.inverted
