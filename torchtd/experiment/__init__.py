"""From a config to objects, runs and a run folder."""
