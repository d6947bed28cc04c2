# Boyan's chain, with hat features
name: boyan
_target_: torchtd.envs.benchmarks.boyan
