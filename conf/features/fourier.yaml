# The Fourier cosine basis
name: fourier
_target_: torchtd.features.Fourier
