# TDC with regularised corrections: nearly as fast as TD, and stable
name: tdrc
rule: tdrc
