# The one-parameter approximator of env=spiral
name: spiral
