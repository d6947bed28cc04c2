# GTD2 with an extragradient step
name: proximal_gtd2
rule: proximal_gtd2
