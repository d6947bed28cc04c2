"""Users' networks, for the tests to plug in."""

import numpy as np
import torch
from torch import nn


def plain(obs_shape, num_outputs):
    return nn.Sequential(nn.Linear(*obs_shape, 5), nn.Tanh(), nn.Linear(5, num_outputs))


def dropout(obs_shape, num_outputs):
    return nn.Sequential(nn.Linear(*obs_shape, 5), nn.Dropout(0.3), nn.Linear(5, num_outputs))


def too_wide(obs_shape, num_outputs):
    return nn.Linear(*obs_shape, num_outputs + 2)


class Nested(nn.Module):
    def __init__(self, obs_shape, num_outputs):
        super().__init__()
        self.inner = nn.Linear(*obs_shape, num_outputs)

    def forward(self, obs):
        return self.inner(obs)


class Branching(nn.Linear):
    def __init__(self, obs_shape, num_outputs):
        super().__init__(*obs_shape, num_outputs)

    def forward(self, obs):
        values = super().forward(obs)
        return values if values.abs().max().item() < 1e3 else values.tanh()


class Frozen(nn.Module):
    """Random features in a buffer, and a frozen layer."""

    def __init__(self, obs_shape, num_outputs):
        super().__init__()
        self.register_buffer("mix", torch.randn(*obs_shape, 4), persistent=False)
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.head = nn.Linear(4, num_outputs)

    def forward(self, obs):
        return self.head(self.frozen(obs @ self.mix).cos())


class Inverting(nn.Module):
    """Uses an operator that compiled code has to call through torch."""

    def __init__(self, obs_shape, num_outputs):
        super().__init__()
        self.mix, self.head = (
            nn.Parameter(torch.eye(obs_shape[0])),
            nn.Linear(obs_shape[0], num_outputs),
        )

    def forward(self, obs):
        return self.head(obs @ torch.linalg.inv(self.mix))


class Awkward(nn.Module):
    """One function of one set of weights, written in a plain way or in awkward ones.

    shared: both streams hold the trunk. tied: two layers hold one weight. integers: it has
    integer and boolean buffers. unused: a parameter has no part in the output.
    """

    def __init__(self, obs_shape, num_outputs, ways=()):
        super().__init__()
        self.ways, trunk = ways, nn.Linear(*obs_shape, 3)
        if "unused" in ways:
            self.spare = nn.Parameter(torch.zeros(2))
        self.trunk = trunk
        if "shared" in ways:
            self.stream = nn.Sequential(trunk)
        self.mix = nn.Linear(3, 3, bias=False)
        if "tied" in ways:
            self.again = nn.Linear(3, 3, bias=False, device="meta")
            self.again.weight = self.mix.weight
        if "integers" in ways:
            self.register_buffer("order", torch.tensor([2, 0, 1]))
            self.register_buffer("kept", torch.tensor([True, False, True]))
        self.head = nn.Linear(3, num_outputs)

    def forward(self, obs):
        x, y = self.trunk(obs), getattr(self, "stream", self.trunk)(obs)
        order, kept = [2, 0, 1], torch.tensor([True, False, True])
        if "integers" in self.ways:
            order, kept = self.order, self.kept
        x = getattr(self, "again", self.mix)(self.mix(x[:, order]).tanh())
        return self.head(x + torch.where(kept, y.tanh(), 0))


class Dropping(nn.Module):
    """Action 1 is worth 1 and action 0 is worth 0.5, unless dropout is on."""

    def __init__(self, obs_shape, num_outputs):
        super().__init__()
        self.worth, self.drop = nn.Parameter(torch.tensor([0.0, 1.0])), nn.Dropout(0.5)

    def forward(self, obs):
        return self.drop(self.worth.expand(len(obs), 2)) + obs.new_tensor([0.5, 0])


class Projected(nn.Linear):
    """Random features, from a plain attribute and from NumPy's generator."""

    def __init__(self, obs_shape, num_outputs):
        super().__init__(3, num_outputs)
        self.mix = torch.randn(*obs_shape, 3)
        self.register_buffer("shift", torch.from_numpy(np.random.rand(3)))

    def forward(self, obs):
        return super().forward((obs @ self.mix + self.shift).cos())
