# Your own Task, or a function that returns an MDP: env._target_=package.Name
name: custom
_target_: null
