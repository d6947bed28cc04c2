# Baird's counterexample, with state or action values
name: baird
_target_: torchtd.envs.counterexamples.baird
on_policy: false  # evaluate the behaviour policy itself
