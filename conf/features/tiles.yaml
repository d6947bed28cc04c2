# Tile coding
name: tiles
_target_: torchtd.features.Tiles
