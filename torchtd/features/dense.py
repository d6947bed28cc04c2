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
    """The observation, flattened, with `[low, high]` mapped to `[−1, 1]`."""

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__()
        self.box = Box(low, high)
        self.shape = (self.box.dimensions,)

    def forward(self, obs: Tensor) -> Tensor:
        scaled: Tensor = 2 * self.box(obs) - 1
        return scaled


class Fourier(nn.Module):
    """cos(π c·s) for every c in {0, …, order}ᵈ (Konidaris, Osentoski & Thomas 2011)."""

    frequencies: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike, order: Annotated[int, COUNT] = 3) -> None:
        super().__init__()
        self.box = Box(low, high)
        self.shape = (limited((order + 1) ** self.box.dimensions),)
        grid = torch.cartesian_prod(*[torch.arange(order + 1.0)] * self.box.dimensions)
        self.register_buffer("frequencies", grid.view(*self.shape, -1).T, persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        return torch.cos(math.pi * self.box(obs).clamp(0, 1) @ self.frequencies)


class Raw(nn.Module):
    """The observation as it is, in floating point, times `scale`: one number, or one each."""

    scale: Tensor

    def __init__(self, shape: Sequence[int], scale: ArrayLike = 1.0) -> None:
        super().__init__()
        factors = torch.tensor(scale, dtype=torch.get_default_dtype())
        self.shape, self.scaled = tuple(shape), bool((factors != 1).any())
        self.register_buffer("scale", factors, persistent=False)
        self.squared_norm = math.prod(shape)  # As if no entry were above 1

    def forward(self, obs: Tensor) -> Tensor:
        x = obs.to(self.scale.dtype)
        return x * self.scale if self.scaled else x


class OneHot(nn.Module):
    """Each discrete coordinate as a one-hot vector, side by side."""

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
        return (obs.flatten(1)[:, self.coordinate] == self.level).to(self.level.dtype)


class Lookup(nn.Module):
    """A row of a table, `[states, ...]`, for observations that are a state's number, `[B, 1]`."""

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.shape = tuple(table.shape[1:])
        self.register_buffer("table", table, persistent=False)

    @property
    def squared_norm(self) -> float:
        return float(self.table.square().sum(-1).max())

    def forward(self, obs: Tensor) -> Tensor:
        return self.table[obs[:, 0].long()]


class Fixed(nn.Module):
    """Any module as features: nothing in it is trained, and it is given floats.

    What the module says of itself, such as `num_active`, holds for this too.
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
        x = self.module(obs.to(self.zero.dtype))
        is_dense = isinstance(x, Tensor) and not hasattr(self, "num_active")
        return x.to(self.zero.dtype) if is_dense else x
