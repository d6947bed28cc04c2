# Divides each weight's step by the recent peak of its gradient
name: peak
_target_: torchtd.optim.peak.PeakScaled
