"""The linear updates of the literature in plain NumPy, as oracles for the losses' gradients."""

from dataclasses import dataclass

import numpy as np
import torch

from torchtd import Transition
from torchtd.nets import Linear

D = 4


@dataclass
class Step:
    x: np.ndarray
    reward: float
    discount: float
    x2: np.ndarray
    rho: float
    pi: float
    interest: float
    first: bool


def stream(rng, length=12):
    """Steps of one trajectory, with terminations, truncations and ratios of zero."""
    steps, x, first = [], rng.normal(size=D), True
    for _ in range(length):
        x2, end = rng.normal(size=D), rng.choice(["no"] * 4 + ["terminated", "truncated"])
        b, pi = rng.uniform(0.3, 1), rng.uniform() * (rng.uniform() > 0.15)
        discount = 0.0 if end == "terminated" else rng.uniform(0.5, 1)
        steps.append(Step(x, rng.normal(), discount, x2, pi / b, pi, rng.uniform(0, 2), first))
        x, first = (x2, False) if end == "no" else (rng.normal(size=D), True)
    return steps


def as_batch(steps):
    def column(name):
        return torch.tensor(np.array([getattr(step, name) for step in steps]))

    return Transition(
        *map(column, ("x", "reward", "discount", "x2", "rho")),
        target_prob=column("pi"),
        interest=column("interest"),
        first=column("first"),
    )


def linear(weights):
    weights = np.atleast_2d(weights)
    module = Linear(weights.shape[1], len(weights)).double()
    module.weight.data.copy_(torch.tensor(weights))
    return module


def update_of(module):
    """Minus the gradient, which is then cleared."""
    gradient, module.weight.grad = module.weight.grad, None
    return -gradient.numpy().squeeze()


def gradient_td(rule, s, w, h, z, z_b, lam=0.0, m=1.0, beta=0.0):
    """(Δw, Δh) per unit step size, given the traces after this step."""
    delta = s.reward + s.discount * w @ s.x2 - w @ s.x
    correction = s.discount * (1 - lam) * (z @ h) * s.x2
    dh = delta * z - m * (h @ s.x) * s.x - m * beta * h
    difference = s.x - s.discount * s.x2
    return {
        "td": (delta * z, None),
        "tdc": (delta * z - correction, dh),
        "gtd2": (m * s.rho * (h @ s.x) * s.x - correction, dh),
        "htd": (delta * z + (z - z_b) @ h * difference, delta * z - z_b @ h * difference),
    }[rule]
