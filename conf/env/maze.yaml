# A grid with exits and vortices; env.file=PATH for your own
name: maze
file: null
continuing: false
time_limit: auto
