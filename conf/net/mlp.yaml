# A multilayer perceptron
name: mlp
_target_: torchtd.nets.MLP
hidden: auto
activation: auto
layer_norm: auto
sparsity: auto
