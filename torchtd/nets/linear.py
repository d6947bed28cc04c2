"""Linear values. There is no bias: a constant is a feature."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Linear(nn.Module):
    """v = w·x, with weights `[num_outputs, features]` that start at zero.

    Args:
        obs_shape: the shape of one observation, or its length. Observations are flattened.
        num_outputs: 1 for state values, or the number of actions.
    """

    def __init__(self, obs_shape: int | Sequence[int], num_outputs: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(num_outputs, flat_size(obs_shape)))

    def forward(self, obs: Tensor) -> Tensor:
        """The values, `[B, num_outputs]`."""
        return nn.functional.linear(obs.flatten(1), self.weight)


class SparseLinear(nn.Module):
    """v = w·x for binary features, given as the `[B, active]` indices of the ones.

    The weights are `[num_features, num_outputs]` and start at zero.

    Args:
        num_features: the number of binary features.
        num_outputs: 1 for state values, or the number of actions.
    """

    def __init__(self, num_features: int, num_outputs: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(num_features, num_outputs))

    def forward(self, active: Tensor) -> Tensor:
        """The values, `[B, num_outputs]`, each a sum of the active features' weights."""
        return self.weight[active].sum(1)


class PairLinear(nn.Module):
    """q = w·x(s, a), for observations that list each action's features: `[B, actions, d]`.

    All actions share one weight vector, which starts at zero.

    Args:
        num_features: d, the length of each action's feature vector.
    """

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(num_features))

    def forward(self, obs: Tensor) -> Tensor:
        """The action values, `[B, actions]`."""
        return obs @ self.weight


def flat_size(shape: int | Sequence[int]) -> int:
    return shape if isinstance(shape, int) else math.prod(shape)
