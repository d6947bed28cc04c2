"""A job's keys: their files, their types, and the grid of settings that they list."""
