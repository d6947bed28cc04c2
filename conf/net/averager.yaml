# A nearest-neighbour or kernel averager, which cannot diverge
name: averager
_target_: torchtd.building.networks.averager
anchors: 20  # evenly spaced states
bandwidth: 0  # of a Gaussian kernel on the features, or 0 for the nearest
initial: null
