# A grid with exits and vortices; env.file=PATH for your own
name: maze
_target_: torchtd.envs.maze.maze
file: null
continuing: false
