# The one-parameter approximator of env=spiral
name: spiral
_target_: torchtd.nets.Spiral
