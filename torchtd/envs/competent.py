"""A competent policy for each task, written as a rule, for `env.policy`.

Each is deterministic, and the true values under it differ widely from state to state.
"""

import torch
from torch import Tensor


def mountain_car(obs: Tensor) -> Tensor:
    """Push the way that the car is moving."""
    return _taking(torch.where(obs[:, 1] >= 0, 2, 0), 3, obs)


def cartpole(obs: Tensor) -> Tensor:
    """Push towards where the pole is falling, with a slight bias. It ignores the cart, which in
    time runs off the track."""
    return _taking((obs[:, 2] + 0.3 * obs[:, 3] > 0.03).long(), 2, obs)


def acrobot(obs: Tensor) -> Tensor:
    """Turn the elbow the way that it is turning against the shoulder."""
    return _taking(torch.where(obs[:, 5] > obs[:, 4], 2, 0), 3, obs)


def puddle_world(obs: Tensor) -> Tensor:
    """Pass above or below the puddles, and then make for the corner."""
    up, down, right = 0, 1, 2
    x, y = obs.unbind(1)
    blocked = torch.where(y > 0.75, up, torch.where((x < 0.45) & (y > 0.27), down, right))
    clear = torch.where((y < x) & (x > 0.58), up, right)
    return _taking(torch.where((x > 0.58) | (y > 0.92), clear, blocked), 4, obs)


def _taking(action: Tensor, count: int, like: Tensor) -> Tensor:
    return (action[:, None] == torch.arange(count, device=like.device)).to(like.dtype)
