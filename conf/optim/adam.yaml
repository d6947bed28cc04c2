# torch.optim.Adam
name: adam
betas: [0.9, 0.999]
eps: 1.0e-8
amsgrad: false
decoupled_weight_decay: false
