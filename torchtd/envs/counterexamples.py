"""The small processes on which chapter 11 of Sutton & Barto shows what can go wrong."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np

from torchtd.envs.budgets import LINEAR_SGD, to_predict
from torchtd.exact import MDP, Outcomes
from torchtd.keys import SHARE, Defaults

_ONE_STEP = {**LINEAR_SGD, "algo.lam": 0, "algo.usage": False}
_PLAIN = {**_ONE_STEP, "control": False, "algo.emphasis": False}
_BAIRD: Defaults = [  # In prediction, the step sizes are the book's.
    to_predict(1000),
    {"when": {**_PLAIN, "algo.n": 1}, "set": {"optim.lr": 0.01}},
    {
        "when": {**_PLAIN, "theory": ["gtd2", "tdc"]},
        "set": {"optim.lr": 0.005, "algo.aux_lr_ratio": 10},
    },
    {
        "when": {
            **LINEAR_SGD,
            "theory": "semi_gradient",
            "algo.emphasis": True,
            "updates": "expected",
        },
        "set": {"optim.lr": 0.03},
    },
    {"when": {"control": True}, "set": {"steps": 3000, "algo.behavior": "fixed"}},
    {"when": {**_ONE_STEP, "control": True}, "set": {"optim.lr": 0.01}},
    {
        "when": {**_ONE_STEP, "algo.target": "greedy", "theory": "tdc"},
        "set": {"optim.lr": 0.05, "algo.aux_lr_ratio": 5},
    },
]


def w_to_2w(gamma: float = 0.99) -> MDP:
    """One transition from feature 1 to feature 2, repeated and never followed (section 11.2)."""
    outcomes = Outcomes.of([(0, 0, 1, 1, 0), (1, 0, 1, 1, 0)], truncated=True)
    return MDP.create(
        outcomes,
        gamma=gamma,
        features=[[1], [2]],
        start=[1, 0],
        initial_weights=[10],
        defaults=[to_predict(1000)],
    )


def tsitsiklis_van_roy(gamma: float = 0.99, end_prob: Annotated[float, SHARE] = 0.01) -> MDP:
    """w → 2w, where the second state loops or ends, and both are updated equally (example 11.1).

    Args:
        end_prob: the probability that a step from the second state ends the episode.
    """
    rows = [(0, 0, 1, 1, 0), (1, 0, 1 - end_prob, 1, 0), (1, 0, end_prob, None, 0)]
    outcomes = Outcomes.of(rows, truncated=True)
    return MDP.create(
        outcomes, gamma=gamma, features=[[1], [2]], initial_weights=[1], defaults=[to_predict(1000)]
    )


def baird(gamma: float = 0.99, on_policy: bool = False) -> MDP:
    """Baird's seven-state star (figure 11.1).

    Args:
        on_policy: make the behaviour policy the target too. It applies only to state values.
    """
    dashed = [(s, 0, 1 / 6, to, 0.0) for s in range(7) for to in range(6)]
    solid = [(s, 1, 1.0, 6, 0.0) for s in range(7)]
    star = MDP.create(
        Outcomes.of(dashed + solid),
        gamma=gamma,
        behavior=[6 / 7, 1 / 7],
        target=[6 / 7, 1 / 7] if on_policy else [0, 1],
        features=np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]]),
        initial_weights=[1, 1, 1, 1, 1, 1, 10, 1],
        state_names=list("1234567"),
        action_names=["dashed", "solid"],
        defaults=_BAIRD,
    )
    return replace(star, in_control=partial(baird_action_values, gamma))


def baird_action_values(gamma: float = 0.99) -> MDP:
    """Baird's star with features for each action, `[states, actions, 15]`.

    Solid has the eight features of the state values, and dashed an indicator for each state.
    """
    star = baird(gamma)
    features = np.zeros((7, 2, 15))
    features[:, 1, :8], features[:, 0, 8:] = star.features, np.eye(7)
    weights = np.where(np.arange(15) == 6, 10.0, 1)
    return replace(star, given_features=features, initial_weights=weights, in_control=None)


def spiral(gamma: float = 0.9) -> MDP:
    """Three states in a ring, for the `Spiral` approximator (Tsitsiklis & Van Roy 1997)."""
    rows = [(s, 0, 0.5, to % 3, 0) for s in range(3) for to in (s, s + 1)]
    return MDP.create(Outcomes.of(rows), gamma=gamma, defaults=[to_predict(20_000)])


def a_split(gamma: float = 1.0) -> MDP:
    """The naive residual gradient misses the true values even with a table (example 11.2)."""
    rows = [(0, 0, 0.5, 1, 0), (0, 0, 0.5, 2, 0), (1, 0, 1, None, 1), (2, 0, 1, None, 0)]
    return MDP.create(Outcomes.of(rows), gamma=gamma, start=[1, 0, 0], state_names=list("ABC"))


def a_presplit(gamma: float = 1.0) -> MDP:
    """The Bellman error's minimum is the wrong one too (example 11.3)."""
    rows = [(0, 0, 1, 2, 0), (1, 0, 1, 3, 0), (2, 0, 1, None, 1), (3, 0, 1, None, 0)]
    return MDP.create(
        Outcomes.of(rows),
        gamma=gamma,
        features=np.eye(3)[[0, 0, 1, 2]],
        start=[0.5, 0.5, 0, 0],
        state_names=["A1", "A2", "B", "C"],
    )


def ve_pair(gamma: float = 0.0, second: bool = False) -> MDP:
    """Two processes with the same data and different value errors (section 11.6).

    Args:
        second: use the second process, whose two states share one feature. The first has one state.
    """
    if not second:
        return MDP.create(Outcomes.of([(0, 0, 0.5, 0, 0), (0, 0, 0.5, 0, 2)]), gamma=gamma)
    rows = [(s, 0, 0.5, to, 2 * s) for s in range(2) for to in range(2)]
    return MDP.create(Outcomes.of(rows), gamma=gamma, features=[[1], [1]])


def be_pair(gamma: float = 0.9, second: bool = False) -> MDP:
    """Two processes with the same data and different Bellman-error minima (example 11.4).

    Args:
        second: use the second process, in which B is split into two states that look alike.
    """
    if not second:
        rows = [(0, 0, 1.0, 1, 0), (1, 0, 0.5, 0, 1), (1, 0, 0.5, 1, -1)]
        return MDP.create(Outcomes.of(rows), gamma=gamma, start=[1, 0], state_names=["A", "B"])
    rows = [(0, 0, 0.5, 1, 0), (0, 0, 0.5, 2, 0), (1, 0, 1, 0, 1)]
    rows += [(2, 0, 0.5, 1, -1), (2, 0, 0.5, 2, -1)]
    return MDP.create(
        Outcomes.of(rows),
        gamma=gamma,
        features=np.eye(2)[[0, 1, 1]],
        start=[1, 0, 0],
        state_names=["A", "B", "B'"],
    )
