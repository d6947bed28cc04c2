"""Policies over action values: functions from `[..., actions]` to probabilities.

An action whose value is −∞ is not allowed, and gets no probability.
"""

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
    """Greedy, but uniform over the allowed actions with probability ε.

    >>> epsilon_greedy(torch.tensor([1.0, 1.0, 0.0]), 0.3)
    tensor([0.4500, 0.4500, 0.1000])
    """
    return mixed(greedy(q), epsilon, q != -torch.inf)


def mixed(probabilities: Tensor, epsilon: Scalar, mask: Tensor | None = None) -> Tensor:
    """Mix a policy with the uniform one, which gets the weight ε.

    The uniform policy is over the actions that `mask` allows, or over all if there is no mask.
    """
    allowed = (
        torch.ones_like(probabilities) if mask is None else (mask != 0).to(probabilities.dtype)
    )
    return (1 - epsilon) * probabilities + epsilon * allowed / allowed.sum(-1, keepdim=True)


def softmax(q: Tensor, temperature: Scalar) -> Tensor:
    """Probabilities proportional to exp(q / temperature)."""
    return torch.softmax(q / temperature, -1)


def masked(q: Tensor, mask: Tensor | None) -> Tensor:
    """The action values, with −∞ for each action that `mask` does not allow."""
    return q if mask is None else torch.where(mask != 0, q, -torch.inf)


def restricted(probabilities: Tensor, mask: Tensor | None) -> Tensor:
    """Renormalise a policy over the actions that `mask` allows.

    If the policy gives all of those zero probability, the result is uniform over them.

    >>> restricted(torch.tensor([0.1, 0.3, 0.6]), torch.tensor([True, True, False]))
    tensor([0.2500, 0.7500, 0.0000])
    """
    if mask is None:
        return probabilities
    allowed = (mask != 0).to(probabilities.dtype)
    kept = probabilities * allowed
    kept = torch.where(kept.sum(-1, keepdim=True) > 0, kept, allowed)
    return kept / kept.sum(-1, keepdim=True)


def sample(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """The action at which the cumulative probability passes `uniform`, a draw from [0, 1).

    An action of probability zero is never returned, whatever the rounding.
    """
    actions = torch.arange(probabilities.shape[-1], dtype=torch.float32, device=uniform.device)
    before = torch.where(actions < actions[:, None], probabilities.unsqueeze(-2), 0).sum(-1)
    reached = (before <= uniform.unsqueeze(-1)) & (probabilities > 0)
    return torch.where(reached, actions, 0).amax(-1).long()
