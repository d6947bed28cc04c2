# Your own nn.Module: net._target_=package.Class
name: custom
_target_: null
