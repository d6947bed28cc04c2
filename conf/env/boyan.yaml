# Boyan's chain, with hat features
name: boyan
