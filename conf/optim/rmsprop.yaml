# torch.optim.RMSprop
name: rmsprop
_target_: torch.optim.RMSprop
weight_decay: 0
alpha: 0.99
eps: 1.0e-8
momentum: 0
centered: false
