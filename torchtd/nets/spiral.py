"""The one-parameter approximator on which on-policy TD diverges."""

import torch
from torch import Tensor, nn


class Spiral(nn.Module):
    """v(θ) = e^{0.05θ}(a cos 0.866θ − b sin 0.866θ) on three one-hot states.

    θ is the only weight, and a and b are fixed vectors with one entry per state. The example
    follows Tsitsiklis & Van Roy (1997) and Maei et al. (2009). The b that is usually quoted has its
    last two entries swapped, and TD does not diverge on it.

    Attributes:
        axes: a and b, `[2, 3]`.
    """

    axes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.zeros(1))
        axes = [[100, -70, -30], [23.094, 75.056, -98.15]]
        self.register_buffer("axes", torch.tensor(axes, dtype=torch.float64), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        """The values, `[B, 1]`, of one-hot states, `[B, 3]`."""
        a, b = self.axes.to(obs.dtype)
        angle = 0.866 * self.theta
        return obs @ (torch.exp(0.05 * self.theta) * (a * angle.cos() - b * angle.sin()))[:, None]
