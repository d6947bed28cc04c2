"""Real-valued features."""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from torchtd.features.box import Box, limited
from torchtd.keys import COUNT


class Scaled(nn.Module):
    """The observation, flattened, with `[low, high]` mapped to `[−1, 1]`.

    Args:
        low: the lower bound of each coordinate.
        high: the upper bound of each coordinate.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__()
        self.box = Box(low, high)
        self.shape = (self.box.dimensions,)

    def forward(self, obs: Tensor) -> Tensor:
        """The features, `[B, coordinates]`. Values outside the bounds are not clipped."""
        scaled: Tensor = 2 * self.box(obs) - 1
        return scaled


class Fourier(nn.Module):
    """The Fourier basis (Konidaris, Osentoski & Thomas 2011).

        x_c = cos(π c·s),    for every c in {0, …, order}ᵈ

    s is the observation, with each of its d coordinates scaled and clipped to [0, 1].

    Args:
        low: the lower bound of each coordinate.
        high: the upper bound of each coordinate.
        order: the highest frequency along each coordinate. There are (order + 1)ᵈ features.
    """

    frequencies: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike, order: Annotated[int, COUNT] = 3) -> None:
        super().__init__()
        self.box = Box(low, high)
        self.shape = (limited((order + 1) ** self.box.dimensions),)
        grid = torch.cartesian_prod(*[torch.arange(order + 1.0)] * self.box.dimensions)
        self.register_buffer("frequencies", grid.view(*self.shape, -1).T, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        """The features, `[B, (order + 1)ᵈ]`."""
        return torch.cos(math.pi * self.box(obs).clamp(0, 1) @ self.frequencies)


class Raw(nn.Module):
    """The observation as it is, in floating point, times `scale`.

    Args:
        shape: the shape of one observation.
        scale: one factor for all the entries, or one for each.
    """

    scale: Tensor

    def __init__(self, shape: Sequence[int], scale: ArrayLike = 1.0) -> None:
        super().__init__()
        factors = torch.tensor(scale, dtype=torch.get_default_dtype())
        self.shape, self.scaled = tuple(shape), bool((factors != 1).any())
        self.register_buffer("scale", factors, persistent=False)
        self.squared_norm = math.prod(shape)  # The largest ‖x‖², if no entry is above 1 in size

    def forward(self, obs: Tensor) -> Tensor:
        """The features, `[B, *shape]`."""
        x = obs.to(self.scale.dtype)
        return x * self.scale if self.scaled else x


class OneHot(nn.Module):
    """Each discrete coordinate as a one-hot vector, side by side.

    Args:
        sizes: how many values each coordinate can take. The values count from 0.
    """

    indicators = True
    coordinate: Tensor
    level: Tensor

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.shape, self.squared_norm = (limited(sum(sizes)),), len(sizes)
        coordinate = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        self.register_buffer("coordinate", coordinate, persistent=False)
        level = torch.cat([torch.arange(float(size)) for size in sizes])
        self.register_buffer("level", level, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        """The features, `[B, sum(sizes)]`."""
        return (obs.flatten(1)[:, self.coordinate] == self.level).to(self.level.dtype)


class Lookup(nn.Module):
    """Features read from a table, for observations that are a state's number.

    Args:
        table: each state's features, `[states, ...]`.
    """

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.shape = tuple(table.shape[1:])
        self.register_buffer("table", table, persistent=False)

    @property
    def squared_norm(self) -> float:
        """The largest ‖x‖² of any feature vector in the table."""
        return float(self.table.square().sum(-1).max())

    def forward(self, obs: Tensor) -> Tensor:
        """The table's rows, `[B, ...]`, for state numbers `[B, 1]`."""
        return self.table[obs[:, 0].long()]


class Fixed(nn.Module):
    """Any module as features: nothing in it is trained, and it is given floats.

    If the module has `num_features`, `num_active` or `disjoint`, as binary features do, this
    wrapper copies them.

    Args:
        module: the map from observations to features. It is frozen, and put in evaluation mode.
    """

    shape: tuple[int, ...]
    zero: Tensor

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.eval().requires_grad_(False)
        self.register_buffer("zero", torch.zeros(()), persistent=False)
        for name in ("num_features", "num_active", "disjoint"):
            if hasattr(module, name):
                setattr(self, name, getattr(module, name))

    def forward(self, obs: Tensor) -> Tensor:
        """The module's output, as floats unless it is the indices of binary features."""
        x = self.module(obs.to(self.zero.dtype))
        is_dense = isinstance(x, Tensor) and not hasattr(self, "num_active")
        return x.to(self.zero.dtype) if is_dense else x
