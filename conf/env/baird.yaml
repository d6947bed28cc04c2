# Baird's counterexample, with state or action values
name: baird
on_policy: false  # evaluate the behaviour policy itself
