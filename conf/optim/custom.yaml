# Any torch.optim.Optimizer: optim._target_=package.Class
name: custom
_target_: null
