"""A network behind running statistics of its input."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalized(nn.Module):
    """Gives `network` its input less `mean`, over the root of `variance`. Both are buffers."""

    mean: Tensor
    variance: Tensor

    def __init__(self, network: nn.Module, obs_shape: Sequence[int]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.zeros(*obs_shape))
        self.register_buffer("variance", torch.ones(*obs_shape))

    def forward(self, obs: Tensor) -> Tensor:
        values: Tensor = self.network(standardize(obs - self.mean, self.variance))
        return values


def standardize(x: Tensor, variance: Tensor) -> Tensor:
    """`x` in standard deviations, within ±10 so that a rare event does not swamp an update."""
    return (x * (variance + 1e-8).rsqrt()).clamp(-10, 10)


def running_moments(
    mean: Tensor, variance: Tensor, x: Tensor, count: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and variance of `count` values, from those before the last one, `x` (Welford)."""
    new_mean = mean + (x - mean) / count
    return new_mean, variance + ((x - mean) * (x - new_mean) - variance) / count
