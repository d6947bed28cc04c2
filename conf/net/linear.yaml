# Linear in the features, with no bias
name: linear
_target_: torchtd.building.networks.linear
initial: null  # every weight's first value, if not 0 or the problem's own
