"""Binary features with a fixed number of ones."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from torchtd.features.box import Box, limited
from torchtd.keys import Defaults, Number, Size


class Tiles(nn.Module):
    """Tile coding without hashing (Sutton & Barto, section 9.5.4).

    A tiling is a grid over the bounds, and gives one active feature. Tiling k is shifted by k·(1,
    3, 5, …)/tilings of a tile, so each needs one tile more per coordinate. Observations outside the
    bounds fall in the outermost tiles.

    Args:
        low: the lower bound of each coordinate.
        high: the upper bound of each coordinate.
        tilings: the number of overlapping grids, and so of active features.
        tiles: the number of tiles across each coordinate's range, in each tiling.

    Attributes:
        num_features: the number of tiles in all the tilings together.
        num_active: the number of features that are 1, which is `tilings`.
        disjoint: true, meaning that no index can appear in two different columns of the output.

    >>> Tiles(low=[0], high=[1], tilings=2, tiles=2)(torch.tensor([[0.3]]))
    tensor([[0, 4]], dtype=torch.int32)
    """

    offsets: Tensor
    strides: Tensor
    starts: Tensor
    disjoint = True
    defaults: Defaults = (
        {"when": {"coordinates": [3, 4, 5, 6], "task": True}, "set": {"features.tiles": 3}},
    )

    def __init__(
        self,
        low: ArrayLike,
        high: ArrayLike,
        tilings: Annotated[int, Number(1, 4096, whole=True)] = 8,
        tiles: Size = 8,
    ) -> None:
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
        """The index of the active tile in each tiling, `[B, tilings]`."""
        position = _inside(self.box(obs)) * self.tiles
        cells = (position[:, None] + self.offsets).int()
        return self.starts + (cells * self.strides).sum(-1, dtype=torch.int32)


class Aggregation(nn.Module):
    """One feature for each cell of a grid. With a cell per discrete value, this is a table.

    Args:
        low: the lower bound of each coordinate.
        high: the upper bound of each coordinate.
        bins: the number of cells along each coordinate: one number for all, or one for each.

    Attributes:
        num_features: the number of cells in the grid.
        num_active: the number of features that are 1, which is always one.
    """

    bins: Tensor
    strides: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike, bins: Size | Sequence[int] = 10) -> None:
        super().__init__()
        self.box = Box(low, high)
        sizes = [bins] * self.box.dimensions if isinstance(bins, int) else list(bins)
        self.num_features, self.num_active = limited(math.prod(sizes)), 1
        strides = [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]
        self.register_buffer("bins", torch.tensor(sizes), persistent=False)
        self.register_buffer("strides", torch.tensor(strides), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        """The index of each observation's cell, `[B, 1]`."""
        cells = (_inside(self.box(obs)) * self.bins).long()
        return (torch.minimum(cells, self.bins - 1) * self.strides).sum(-1, keepdim=True)


class Dense(nn.Module):
    """Binary features as a vector of zeros and ones.

    Args:
        binary: features that return the indices of their ones, such as `Tiles`.
    """

    indicators = True
    zeros: Tensor

    def __init__(self, binary: Any) -> None:
        super().__init__()
        self.binary, self.shape = binary, (binary.num_features,)
        self.register_buffer("zeros", torch.zeros(self.shape), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        """The features, `[B, num_features]`."""
        active = self.binary(obs).long()
        ones = self.zeros.new_ones(()).expand(active.shape)
        return self.zeros.expand(len(obs), -1).scatter_add(1, active, ones)


def _inside(position: Tensor) -> Tensor:
    """Clamped to [0, 1], with NaN at 0."""
    return torch.where(position > 0, position, 0).clamp(max=1)
