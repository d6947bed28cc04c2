# GQ(λ): gradient-TD Expected Sarsa
name: gq
target: expected
rule: tdc
