# Your own finite MDP, from env.file=PATH.yaml
name: file
_target_: torchtd.envs.mdp_file.from_file
file: null
