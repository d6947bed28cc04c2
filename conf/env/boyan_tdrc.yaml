# Boyan's chain as in the TDRC paper
name: boyan_tdrc
_target_: torchtd.envs.benchmarks.boyan_tdrc
