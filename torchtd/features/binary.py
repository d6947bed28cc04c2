"""Binary features with a fixed number of ones."""

import math
from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from torchtd.features.box import Box, limited


class Tiles(nn.Module):
    """Tile coding without hashing (Sutton & Barto, section 9.5.4).

    Tiling k is shifted by k·(1, 3, 5, …)/tilings of a tile, so each needs one tile more per
    coordinate. Observations outside the bounds fall in the outermost tiles.

    >>> Tiles(low=[0], high=[1], tilings=2, tiles=2)(torch.tensor([[0.3]]))
    tensor([[0, 4]], dtype=torch.int32)
    """

    offsets: Tensor
    strides: Tensor
    starts: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike, tilings: int = 8, tiles: int = 8) -> None:
        super().__init__()
        self.box, self.tiles = Box(low, high), tiles
        per_tiling = (tiles + 1) ** self.box.dimensions
        self.num_features, self.num_active = limited(tilings * per_tiling), tilings
        k, i = torch.arange(tilings), torch.arange(self.box.dimensions)
        offsets = (k[:, None] * (2 * i + 1) % tilings) / tilings
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("strides", ((tiles + 1) ** i.flip(0)).int(), persistent=False)
        self.register_buffer("starts", (k * per_tiling).int(), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        position = _inside(self.box(obs)) * self.tiles
        cells = (position[:, None] + self.offsets).int()
        return self.starts + (cells * self.strides).sum(-1, dtype=torch.int32)


class Aggregation(nn.Module):
    """One feature for each cell of a grid. With a cell per discrete value, this is a table."""

    bins: Tensor
    strides: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike, bins: int | Sequence[int]) -> None:
        super().__init__()
        self.box = Box(low, high)
        sizes = [bins] * self.box.dimensions if isinstance(bins, int) else list(bins)
        self.num_features, self.num_active = limited(math.prod(sizes)), 1
        strides = [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]
        self.register_buffer("bins", torch.tensor(sizes), persistent=False)
        self.register_buffer("strides", torch.tensor(strides), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        cells = (_inside(self.box(obs)) * self.bins).long()
        return (torch.minimum(cells, self.bins - 1) * self.strides).sum(-1, keepdim=True)


class Dense(nn.Module):
    """Binary features as a vector of zeros and ones."""

    zeros: Tensor

    def __init__(self, binary: Tiles | Aggregation) -> None:
        super().__init__()
        self.binary, self.shape = binary, (binary.num_features,)
        self.register_buffer("zeros", torch.zeros(self.shape), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        return self.zeros.expand(len(obs), -1).scatter(1, self.binary(obs).long(), 1.0)


def _inside(position: Tensor) -> Tensor:
    """Clamped to [0, 1], with NaN at 0."""
    return torch.where(position > 0, position, 0).clamp(max=1)
