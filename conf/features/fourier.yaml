# The Fourier cosine basis
name: fourier
