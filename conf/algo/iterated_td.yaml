# Gradient iterated TD: a chain of heads, each a Bellman step ahead of the last
name: iterated_td
rule: iterated
heads: 5
target_every: auto
