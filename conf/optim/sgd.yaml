# torch.optim.SGD
name: sgd
momentum: 0
dampening: 0
nesterov: false
