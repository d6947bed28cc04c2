# torch.optim.SGD
name: sgd
_target_: torch.optim.SGD
weight_decay: 0
momentum: 0
dampening: 0
nesterov: false
