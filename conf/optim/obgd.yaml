# ObGD, which bounds each step by δ and the traces
name: obgd
_target_: torchtd.optim.obgd.ObGD
