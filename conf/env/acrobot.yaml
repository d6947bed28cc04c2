# Acrobot-v1, in tensors
name: acrobot
_target_: torchtd.envs.classic.Acrobot
