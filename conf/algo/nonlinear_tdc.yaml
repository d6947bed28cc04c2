# Maei's exact TDC for any smooth network
name: nonlinear_tdc
rule: tdc
aux: tangent
