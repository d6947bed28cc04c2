"""Chooses a value for each key that a config leaves at `auto`."""
