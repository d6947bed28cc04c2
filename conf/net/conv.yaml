# A small conv net, for images
name: conv
_target_: torchtd.nets.Conv
channels: 16
kernel_size: 3
channels_first: auto  # whether channels or stacked frames are the first axis; auto goes by the shape
hidden: [128]
activation: auto
layer_norm: auto
sparsity: auto
