"""Policies over action values: functions from `[..., actions]` to probabilities."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchtd.functional import Scalar

type Policy = Callable[[Tensor], Tensor]


def greedy(q: Tensor) -> Tensor:
    """Equal probability on each best action. Values that are NaN give a uniform policy."""
    best = (~(q < q.amax(-1, keepdim=True))).to(q.dtype)
    return best / best.sum(-1, keepdim=True)


def epsilon_greedy(q: Tensor, epsilon: Scalar) -> Tensor:
    """Greedy, but uniform over all actions with probability ε.

    >>> epsilon_greedy(torch.tensor([1.0, 1.0, 0.0]), 0.3)
    tensor([0.4500, 0.4500, 0.1000])
    """
    return (1 - epsilon) * greedy(q) + epsilon / q.shape[-1]


def softmax(q: Tensor, temperature: Scalar) -> Tensor:
    """Probabilities proportional to exp(q / temperature)."""
    return torch.softmax(q / temperature, -1)


def sample(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """The action at which the cumulative probability passes `uniform`, a draw from [0, 1).

    An action of probability zero is never returned, whatever the rounding.
    """
    actions = torch.arange(probabilities.shape[-1], dtype=torch.float32, device=uniform.device)
    before = torch.where(actions < actions[:, None], probabilities.unsqueeze(-2), 0).sum(-1)
    reached = (before <= uniform.unsqueeze(-1)) & (probabilities > 0)
    return torch.where(reached, actions, 0).amax(-1).long()
