"""A network behind running statistics of its input."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_TINY = 1e-8


class Normalized(nn.Module):
    """A network whose input is standardised and whose output is rescaled.

        output = reward_scale · network((obs − mean) / √variance)

    The three statistics are buffers, which this module reads but does not update.

    Args:
        network: the network to wrap.
        obs_shape: the shape of one observation.

    Attributes:
        mean: the mean of each entry of an observation.
        variance: the variance of each entry of an observation.
        reward_scale: 1 in training. Afterwards it is what the rewards were divided by, which brings
            the values back to the environment's own units.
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
        """The network's values of the standardised observations, times `reward_scale`."""
        return self.reward_scale * self.network(standardize(obs - self.mean, self.variance))

    @property
    def forward_with_hidden(self) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """The network's `forward_with_hidden`, with the same scaling as `forward`.

        It is a property so that `hasattr` is false when `network` lacks that method.
        """
        inner: Any = self.network.forward_with_hidden

        def both(obs: Tensor) -> tuple[Tensor, Tensor]:
            outputs, hidden = inner(standardize(obs - self.mean, self.variance))
            return self.reward_scale * outputs, hidden

        return both


def deviation(variance: Tensor) -> Tensor:
    """The standard deviation, kept just above zero so that it is safe to divide by."""
    return (variance + _TINY).sqrt()


def standardize(x: Tensor, variance: Tensor) -> Tensor:
    """`x` divided by the standard deviation. No mean is subtracted."""
    return x * (variance + _TINY).rsqrt()


def running_moments(
    mean: Tensor, variance: Tensor, rows: Tensor, count: Tensor
) -> tuple[Tensor, Tensor]:
    """Update a running mean and variance with the new values in `rows` (Welford's method).

    `count` is the number of values seen so far, including those in `rows`.
    """
    new_mean = mean + (rows - mean).sum(0) / count
    return new_mean, variance + ((rows - mean) * (rows - new_mean) - variance).sum(0) / count
