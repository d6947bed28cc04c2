# torch.optim.RAdam
name: radam
_target_: torch.optim.RAdam
