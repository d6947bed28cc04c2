"""A network to plug in with `net=custom net._target_=examples.own_network.Gated +net.width=8`."""

import math

from torch import nn


class Gated(nn.Module):
    def __init__(self, obs_shape, num_outputs, width=16):
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Flatten(), nn.Linear(math.prod(obs_shape), 2 * width), nn.GLU()
        )
        self.head = nn.Linear(width, num_outputs)

    def forward(self, obs):
        return self.forward_with_hidden(obs)[0]

    def forward_with_hidden(self, obs):
        """Optional. With it, gradient-TD methods put h on a head and not in a second network."""
        hidden = self.trunk(obs)
        return self.head(hidden), hidden
