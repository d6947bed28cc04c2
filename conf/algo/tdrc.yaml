# TDC with regularised corrections: nearly as fast as TD, and stable on more problems
name: tdrc
rule: tdrc
