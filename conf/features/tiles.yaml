# Tile coding
name: tiles
