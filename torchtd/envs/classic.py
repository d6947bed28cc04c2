"""Classic control tasks. Each follows its Gymnasium namesake step for step."""

import math

import numpy as np
import torch
from torch import Tensor

from torchtd.arrays import Array
from torchtd.envs.budgets import LINEAR_SGD, Entry
from torchtd.envs.task import Sketch, Spaces, Task

_OPTIMISTIC: Entry = {"when": {"control": True, "net": "linear"}, "set": {"algo.epsilon": 0}}
"""Where every reward is negative, zero weights are optimistic, which is exploration enough."""


class MountainCar(Task):
    """Example 10.1 of Sutton & Barto: rock a weak car out of a valley, at −1 a step."""

    spaces = Spaces(3, np.array([-1.2, -0.07]), np.array([0.5, 0.07]))
    reset_draws, gamma, coordinates = 1, 1.0, ("position", "velocity")
    defaults = (
        {"when": {"deep": True}, "set": {"features.name": "scaled", "steps": 150_000}},
        _OPTIMISTIC,
        {
            "when": {
                **LINEAR_SGD,
                "control": True,
                "theory": "semi_gradient",
                "algo.lam": 0,
                "algo.emphasis": False,
                "algo.target_every": 0,
            },
            "set": {"lr_per_norm": 0.5},
        },
    )

    def reset(self, uniform: Tensor) -> Tensor:
        return torch.stack([0.2 * uniform[0] - 0.6, torch.zeros_like(uniform[0])])

    def step(self, state: Tensor, action: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, speed = state
        push = action.to(state.dtype) - 1
        speed = (speed + 0.001 * push - 0.0025 * torch.cos(3 * x)).clamp(-0.07, 0.07)
        x = (x + speed).clamp(-1.2, 0.5)
        speed = torch.where(x <= -1.2, 0, speed)
        return torch.stack([x, speed]), -torch.ones_like(x), x >= 0.5

    def sketch(self, obs: Array) -> Sketch:
        def on_the_hill(x: float) -> tuple[float, float]:
            return (x + 1.25) / 1.8, 0.5 + 0.3 * math.sin(3 * x)

        return [[*map(on_the_hill, np.linspace(-1.2, 0.5, 30))], [on_the_hill(obs[0])]]


class CartPole(Task):
    """Balance a pole on a cart, for +1 a step (Barto, Sutton & Anderson 1983).

    Speeds have no limit. The bounds given for them are only for features to cover.
    """

    ANGLE, TRACK = math.radians(12), 2.4
    spaces = Spaces(2, -np.array([TRACK, 3, ANGLE, 3.5]), np.array([TRACK, 3, ANGLE, 3.5]))
    reset_draws, time_limit, bounded = 4, 500, False
    defaults = (
        {
            "when": {"control": True, "deep": True, "replayed": True, "algo.n": 1},
            "set": {"algo.epsilon": 0.1},
        },
    )

    def reset(self, uniform: Tensor) -> Tensor:
        return 0.1 * uniform - 0.05

    def step(self, state: Tensor, action: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pole, total, half_length, dt = 0.1, 1.1, 0.5, 0.02
        x, speed, angle, spin = state
        cos, sin = angle.cos(), angle.sin()
        force = 20 * action.to(state.dtype) - 10
        push = (force + pole * half_length * spin**2 * sin) / total
        turn = (9.8 * sin - cos * push) / (half_length * (4 / 3 - pole * cos**2 / total))
        acceleration = push - pole * half_length * turn * cos / total
        x, angle = x + dt * speed, angle + dt * spin
        state = torch.stack([x, speed + dt * acceleration, angle, spin + dt * turn])
        return state, torch.ones_like(x), (x.abs() > self.TRACK) | (angle.abs() > self.ANGLE)

    def sketch(self, obs: Array) -> Sketch:
        x, y = 0.5 + obs[0] / (2 * self.TRACK), 0.3
        tip = x + 0.4 * math.sin(obs[2]), y + 0.4 * math.cos(obs[2])
        return [[(0, y), (1, y)], [(x, y), tip], [(x, y)]]


class Acrobot(Task):
    """Swing a two-link arm's tip above the bar, at −1 a step (Sutton 1996)."""

    SPINS = (4 * math.pi, 9 * math.pi)
    spaces = Spaces(3, -np.array([1, 1, 1, 1, *SPINS]), np.array([1, 1, 1, 1, *SPINS]))
    reset_draws, time_limit = 4, 500
    defaults = (
        _OPTIMISTIC,
        {"when": {"control": True, "deep": True}, "set": {"algo.epsilon": 0.1}},
    )

    def reset(self, uniform: Tensor) -> Tensor:
        return 0.2 * uniform - 0.1

    def observe(self, state: Tensor) -> Tensor:
        a, b, spin_a, spin_b = state
        return torch.stack([a.cos(), a.sin(), b.cos(), b.sin(), spin_a, spin_b])

    def step(self, state: Tensor, action: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        torque, dt = action.to(state.dtype) - 1, 0.2
        k1 = _acrobot_rates(state, torque)
        k2 = _acrobot_rates(state + dt / 2 * k1, torque)
        k3 = _acrobot_rates(state + dt / 2 * k2, torque)
        k4 = _acrobot_rates(state + dt * k3, torque)
        a, b, *spins = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        a, b = (angle - math.tau * torch.round(angle / math.tau) for angle in (a, b))
        spins = [spin.clamp(-top, top) for spin, top in zip(spins, self.SPINS, strict=True)]
        above = -a.cos() - (a + b).cos() > 1
        return torch.stack([a, b, *spins]), above.to(state.dtype) - 1, above

    def sketch(self, obs: Array) -> Sketch:
        a, b, length = math.atan2(obs[1], obs[0]), math.atan2(obs[3], obs[2]), 0.22
        x, y = 0.5 + length * math.sin(a), 0.5 - length * math.cos(a)
        tip = x + length * math.sin(a + b), y - length * math.cos(a + b)
        return [[(0, 0.5 + length), (1, 0.5 + length)], [(0.5, 0.5), (x, y), tip]]


def _acrobot_rates(state: Tensor, torque: Tensor) -> Tensor:
    """The equations of motion for links of unit mass, length and inertia."""
    a, b, spin_a, spin_b = state
    inertia, coupling = 3.5 + b.cos(), 1.25 + 0.5 * b.cos()
    outer = 4.9 * (a + b).sin()
    inner = 14.7 * a.sin() + outer - b.sin() * spin_b * (0.5 * spin_b + spin_a)
    drive = torque + coupling / inertia * inner - 0.5 * spin_a**2 * b.sin() - outer
    turn_b = drive / (1.25 - coupling**2 / inertia)
    return torch.stack([spin_a, spin_b, -(coupling * turn_b + inner) / inertia, turn_b])
