"""How figures tell their lines apart."""

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
"""Okabe & Ito's, which colour-blind readers can distinguish. Their yellow is too pale for lines."""

MARKERS = "osD^vPX"
