"""The approximator that never extrapolates."""

import torch
from torch import Tensor, nn


class Averager(nn.Module):
    """State values as a weighted mean of values stored at anchors (Gordon 1995).

    An anchor is a fixed point in feature space. Each has one weight, its value, which starts at
    zero.

    Train it with `AveragerTD`: semi-gradient TD can still diverge on a kernel's weights.

    Args:
        anchors: the anchors' positions, `[anchors, features]`.
        bandwidth: the width of a Gaussian kernel, or 0 for the nearest neighbour.
    """

    anchors: Tensor

    def __init__(self, anchors: Tensor, bandwidth: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("anchors", anchors)
        self.bandwidth = bandwidth
        self.weight = nn.Parameter(anchors.new_zeros(len(anchors)))

    def kernel(self, obs: Tensor) -> Tensor:
        """Each anchor's share, `[B, anchors]`: never negative, and summing to 1."""
        distance = (obs.flatten(1)[:, None] - self.anchors).square().sum(-1)
        if self.bandwidth:
            return torch.softmax(-0.5 * distance / self.bandwidth**2, -1)
        # Distances that differ only by rounding tie, so that every engine picks the same anchors.
        nearest = (distance <= 1.0001 * distance.amin(-1, keepdim=True)).to(distance.dtype)
        return nearest / nearest.sum(-1, keepdim=True)

    def forward(self, obs: Tensor) -> Tensor:
        """The values, `[B, 1]`."""
        return self.kernel(obs) @ self.weight[:, None]
