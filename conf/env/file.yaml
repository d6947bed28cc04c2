# Your own finite MDP, from env.file=PATH.yaml
name: file
file: null
