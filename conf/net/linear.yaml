# Linear in the features, with no bias
name: linear
initial: null  # every weight's first value, if not 0 or the problem's own
