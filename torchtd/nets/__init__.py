"""Approximators. Each maps observations `[B, *obs_shape]` to values `[B, num_outputs]`."""

from torchtd.nets.auxiliary import AuxHead, Tangent, zero_last_layer
from torchtd.nets.averager import Averager
from torchtd.nets.deep import MLP, Conv
from torchtd.nets.heads import Heads
from torchtd.nets.linear import Linear, PairLinear, SparseLinear
from torchtd.nets.normalized import Normalized
from torchtd.nets.spiral import Spiral

__all__ = [
    "MLP", "AuxHead", "Averager", "Conv", "Heads", "Linear", "Normalized", "PairLinear",
    "SparseLinear", "Spiral", "Tangent", "zero_last_layer",
]  # fmt: skip
