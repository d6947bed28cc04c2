"""A network behind running statistics of its input."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_TINY = 1e-8


class Normalized(nn.Module):
    """Gives `network` its input less `mean`, over the root of `variance`, and multiplies its
    output by `reward_scale`. All three are buffers.

    `reward_scale` is 1 in training. Afterwards it is what the rewards were divided by, which
    brings the values back to the environment's own units.
    """

    mean: Tensor
    variance: Tensor
    reward_scale: Tensor

    def __init__(self, network: nn.Module, obs_shape: Sequence[int]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.zeros(*obs_shape))
        self.register_buffer("variance", torch.ones(*obs_shape))
        self.register_buffer("reward_scale", torch.ones(()))

    def forward(self, obs: Tensor) -> Tensor:
        return self.reward_scale * self.network(standardize(obs - self.mean, self.variance))

    @property
    def forward_with_hidden(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """A property, so that it is missing when `network` lacks it."""
        inner: Any = self.network.forward_with_hidden

        def both(obs: Tensor) -> tuple[Tensor, Tensor]:
            outputs, hidden = inner(standardize(obs - self.mean, self.variance))
            return self.reward_scale * outputs, hidden

        return both


def deviation(variance: Tensor) -> Tensor:
    return (variance + _TINY).sqrt()


def standardize(x: Tensor, variance: Tensor) -> Tensor:
    """`x` in standard deviations."""
    return x * (variance + _TINY).rsqrt()


def running_moments(
    mean: Tensor, variance: Tensor, rows: Tensor, count: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and variance of `count` values, from those before the last `rows` (Welford)."""
    new_mean = mean + (rows - mean).sum(0) / count
    return new_mean, variance + ((rows - mean) * (rows - new_mean) - variance).sum(0) / count
