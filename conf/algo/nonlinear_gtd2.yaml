# Maei's exact GTD2 for any smooth network
name: nonlinear_gtd2
rule: gtd2
aux: tangent
