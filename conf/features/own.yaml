# The problem's own features, or its observations as they are
name: own
