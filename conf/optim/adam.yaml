# torch.optim.Adam
name: adam
_target_: torch.optim.Adam
weight_decay: 0
betas: [0.9, 0.999]
eps: 1.0e-8
amsgrad: false
decoupled_weight_decay: false
