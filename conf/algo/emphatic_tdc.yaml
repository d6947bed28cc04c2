# TDC under the emphatic weighting
name: emphatic_tdc
rule: tdc
emphasis: true
