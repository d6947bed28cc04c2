"""Users' networks, for the tests to plug in."""

import torch
from torch import nn


def plain(obs_shape, num_outputs):
    return nn.Sequential(nn.Linear(*obs_shape, 5), nn.Tanh(), nn.Linear(5, num_outputs))


def dropout(obs_shape, num_outputs):
    return nn.Sequential(nn.Linear(*obs_shape, 5), nn.Dropout(0.3), nn.Linear(5, num_outputs))


def too_wide(obs_shape, num_outputs):
    return nn.Linear(*obs_shape, num_outputs + 2)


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
