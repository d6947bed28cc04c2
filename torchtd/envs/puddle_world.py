"""Puddle World (Sutton 1996, after Boyan & Moore 1995)."""

import math
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from torchtd.arrays import Array
from torchtd.envs.task import Sketch, Spaces, Task
from torchtd.functional import Scalar
from torchtd.keys import Number


class PuddleWorld(Task):
    """Reach the top right corner of the unit square, at −1 a step, and keep out of two puddles.

    The actions move 0.05 up, down, right and left. A puddle is all that lies within 0.1 of a line
    segment, and a step that ends in one costs 400 times its distance from the puddle's edge.
    Episodes start anywhere outside the goal, which is where x + y ≥ 1.9.

    Args:
        noise: the deviation of the Gaussian noise that each step adds to each coordinate.
    """

    GOAL, RADIUS = 1.9, 0.1
    MOVES = torch.tensor([[0, 0.05], [0, -0.05], [0.05, 0], [-0.05, 0]], dtype=torch.float64)
    PUDDLES = torch.tensor(
        [[[0.1, 0.75], [0.45, 0.75]], [[0.45, 0.4], [0.45, 0.8]]], dtype=torch.float64
    )
    """The two ends of each segment. Both segments are parallel to an axis."""

    spaces = Spaces(4, np.zeros(2), np.ones(2))
    reset_draws, step_draws, gamma, time_limit = 2, 2, 1.0, 1000
    coordinates = "x", "y"
    defaults = (
        {"when": {"deep": True}, "set": {"features.name": "scaled"}},
        {"when": {"control": True, "net": "linear"}, "set": {"algo.epsilon": 0}},
    )

    def __init__(self, noise: Annotated[Scalar, Number()] = 0.01) -> None:
        self.noise = noise

    def reset(self, uniform: Tensor) -> Tensor:
        """A draw that falls in the goal is mirrored into the opposite corner."""
        return torch.where(uniform.sum() >= self.GOAL, 1 - uniform, uniform)

    def step(self, state: Tensor, action: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        length, angle = (-2 * torch.log1p(-uniform[0])).sqrt(), math.tau * uniform[1]
        normal = length * torch.stack([angle.cos(), angle.sin()])  # Box and Muller's method
        move = self.MOVES.index_select(0, action.reshape(1))[0]
        state = (state + move + self.noise * normal).clamp(0, 1)
        nearest = state.maximum(self.PUDDLES[:, 0]).minimum(self.PUDDLES[:, 1])
        depths = self.RADIUS - (state - nearest).square().sum(1).sqrt()
        return state, -1 - 400 * depths.clamp(min=0).sum(), state.sum() >= self.GOAL

    def sketch(self, obs: Array) -> Sketch:
        goal = [(self.GOAL - 1, 1), (1, self.GOAL - 1)]
        return [*self.PUDDLES.tolist(), goal, [(obs[0], obs[1])]]
