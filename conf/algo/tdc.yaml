# TD with gradient correction
name: tdc
rule: tdc
