"""Finite control problems from Sutton & Barto."""

from math import comb

import numpy as np

from torchtd.envs.budgets import NOISY_CONTROL
from torchtd.exact import MDP, Outcomes


def cliff_walking(gamma: float = 1.0) -> MDP:
    """Example 6.6: cross a 4×12 grid at −1 a step. The cliff costs 100 and sends you back."""
    start, goal, rows = 36, 47, []
    moves = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
    for state in range(start + 1):
        for action, (down, right) in enumerate(moves.values()):
            to = 12 * min(max(state // 12 + down, 0), 3) + min(max(state % 12 + right, 0), 11)
            after, reward = (start, -100) if start < to < goal else (to, -1)
            rows.append((state, action, 1.0, None if to == goal else after, reward))
    return MDP.create(
        Outcomes.of(rows), gamma=gamma, start=np.eye(start + 1)[start], action_names=list(moves)
    )


def access_control(gamma: float = 1.0) -> MDP:
    """Example 10.2: ten servers, and customers who pay 1, 2, 4 or 8 if accepted.

    A state is 4 × (free servers) + the customer's rank. With no free server, both actions reject.
    """
    servers, pays, release, rows = 10, (1, 2, 4, 8), 0.06, []
    for free, rank, accept in np.ndindex(servers + 1, 4, 2):
        served = int(accept and free > 0)
        busy = servers - free + served
        for freed, next_rank in np.ndindex(busy + 1, 4):
            prob = comb(busy, freed) * release**freed * (1 - release) ** (busy - freed) / 4
            after = 4 * (servers - busy + freed) + next_rank
            rows.append((4 * free + rank, accept, prob, after, served * pays[rank]))
    return MDP.create(
        Outcomes.of(rows),
        gamma=gamma,
        start=[0] * 4 * servers + [0.25] * 4,
        state_names=[f"{free} free, pays {pay}" for free in range(servers + 1) for pay in pays],
        action_names=["reject", "accept"],
        defaults=[
            {"when": {"algo.differential": False}, "set": {"env.gamma": 0.99}},
            NOISY_CONTROL,
            {
                "when": {"control": True, "net": "linear"},
                "set": {"steps": 1_000_000, "algo.reward_lr_ratio": 0.1},
            },
        ],
    )
