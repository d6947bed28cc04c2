"""Several sets of values on one network's last hidden layer."""

from typing import Any

import torch
from torch import Tensor, nn


class Heads(nn.Module):
    """Several linear heads on one shared body, as `IteratedTD` needs.

    Called as a network, it gives the values of the acting head alone. `each` gives those of all.

    Args:
        body: a network with `forward_with_hidden`, whose last hidden layer feeds the heads. With
            None, the heads are linear in the observations, have no bias and start at zero.
        hidden_size: the width of that hidden layer, or the number of features if there is no body.
        num_outputs: the outputs of each head: 1 for state values, or the number of actions.
        count: the number of heads.

    Attributes:
        acting: a one-hot buffer, `[count]`, that marks the acting head. It starts on the last.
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
        """The acting head's values, `[B, num_outputs]`."""
        return (self.acting[:, None] * self.each(obs)[0]).sum(1)

    def each(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """All the heads' values, `[B, count, outputs]`, and the hidden layer."""
        hidden = obs if self.body is None else self.body.forward_with_hidden(obs)[1]
        return self.heads(hidden.flatten(1)).unflatten(1, (self.count, -1)), hidden.flatten(1)


def shifted(parameter: Tensor, count: int) -> Tensor:
    """The weight or bias of `count` heads, with each head's rows replaced by the next head's.

    The last head keeps its own.
    """
    rows = len(parameter) // count
    return torch.cat([parameter[rows:], parameter[-rows:]])
