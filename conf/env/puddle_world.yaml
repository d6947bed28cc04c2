# Puddle World: a noisy walk to a corner, around two puddles
name: puddle_world
_target_: torchtd.envs.puddle_world.PuddleWorld
