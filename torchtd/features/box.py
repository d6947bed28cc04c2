"""The bounded region that features cover."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from torchtd.errors import InputError

MAX_FEATURES = 2**26


class Box(nn.Module):
    """Maps each coordinate from `[low, high]` to `[0, 1]`.

    Args:
        low: the lower bound of each coordinate.
        high: the upper bound of each coordinate.
    """

    low: Tensor
    scale: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__()
        lows, highs = (torch.tensor(x, dtype=torch.float64).flatten() for x in (low, high))
        if lows.shape != highs.shape:
            raise InputError(f"there are {len(lows)} lower bounds but {len(highs)} upper ones")
        for i, (a, b) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True)):
            if not -1e30 < a < b < 1e30:
                raise InputError(
                    f"these features need finite bounds with low < high, but coordinate {i} has "
                    f"[{a:g}, {b:g}]. In a config, set features.low and features.high"
                )
        self.dimensions = len(lows)
        self.register_buffer("low", lows.to(torch.get_default_dtype()), persistent=False)
        self.register_buffer("scale", (1 / (highs - lows)).to(self.low.dtype), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        return (obs.reshape(len(obs), -1).to(self.low.dtype) - self.low) * self.scale


def limited(count: int) -> int:
    """Return `count`, a number of features, or raise if it is above `MAX_FEATURES`."""
    if count > MAX_FEATURES:
        raise InputError(
            f"these features number about 10^{len(str(count)) - 1}, and the limit is "
            f"{MAX_FEATURES:,}. Use fewer per coordinate, or a network"
        )
    return count
