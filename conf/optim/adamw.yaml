# torch.optim.AdamW
name: adamw
_target_: torch.optim.AdamW
