# Baird's counterexample, with state or action values
name: baird
