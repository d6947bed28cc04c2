# GTD2: descends the projected Bellman error
name: gtd2
rule: gtd2
