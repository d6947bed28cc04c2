# A small conv net, for images
name: conv
channels: 16
kernel_size: 3
hidden: [128]
activation: auto
layer_norm: auto
sparsity: auto
