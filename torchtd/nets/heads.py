"""Several sets of values on one network's last hidden layer."""

from typing import Any

import torch
from torch import Tensor, nn


class Heads(nn.Module):
    """`count` linear heads. Called as a network, it gives the values of the `acting` one, which
    is the last.

    Args:
        body: has `forward_with_hidden`. With None, the heads are linear in the observations, have
            no bias and start at zero.
    """

    acting: Tensor

    def __init__(
        self, body: nn.Module | None, hidden_size: int, num_outputs: int, count: int
    ) -> None:
        super().__init__()
        self.body: Any = body
        self.hidden_size, self.count = hidden_size, count
        self.heads = nn.Linear(hidden_size, count * num_outputs, bias=body is not None)
        if body is None:
            nn.init.zeros_(self.heads.weight)
        self.register_buffer("acting", torch.eye(count)[-1], persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        return (self.acting[:, None] * self.each(obs)[0]).sum(1)

    def each(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """All the heads' values, `[B, count, outputs]`, and the hidden layer."""
        hidden = obs if self.body is None else self.body.forward_with_hidden(obs)[1]
        return self.heads(hidden.flatten(1)).unflatten(1, (self.count, -1)), hidden.flatten(1)


def shifted(parameter: Tensor, count: int) -> Tensor:
    """A parameter of `count` heads, after each takes the next one's values. The last stays."""
    rows = len(parameter) // count
    return torch.cat([parameter[rows:], parameter[-rows:]])
