# torch.optim.Adagrad
name: adagrad
_target_: torch.optim.Adagrad
weight_decay: 0
lr_decay: 0
initial_accumulator_value: 0
eps: 1.0e-10
