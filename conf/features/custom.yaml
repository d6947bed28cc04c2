# Your own module: features._target_=package.Class
name: custom
_target_: null
