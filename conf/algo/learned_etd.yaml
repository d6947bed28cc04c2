# Emphatic TD with the expected emphasis, learned by a second head
name: learned_etd
rule: learned_emphasis
