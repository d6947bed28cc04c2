# A multilayer perceptron
name: mlp
hidden: auto
activation: auto
layer_norm: auto
sparsity: auto
