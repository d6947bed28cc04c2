# The book's Mountain Car, with no time limit
name: mountain_car
_target_: torchtd.envs.classic.MountainCar
