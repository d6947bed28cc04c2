# The observation or state number, scaled to [-1, 1]
name: scaled
_target_: torchtd.features.Scaled
