# torch.optim.Adagrad
name: adagrad
lr_decay: 0
initial_accumulator_value: 0
eps: 1.0e-10
