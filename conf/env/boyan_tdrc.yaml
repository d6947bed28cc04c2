# Boyan's chain as in the TDRC paper
name: boyan_tdrc
