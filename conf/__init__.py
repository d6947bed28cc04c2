"""Hydra config groups, shipped as `torchtd.conf`."""
