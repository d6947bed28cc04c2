"""Turns a setting into objects: a problem, features, networks, a rule and a learner."""
