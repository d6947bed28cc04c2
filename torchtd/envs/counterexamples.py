"""The small processes on which chapter 11 of Sutton & Barto shows what can go wrong."""

import numpy as np

from torchtd.exact import MDP, Outcomes


def w_to_2w(gamma: float = 0.99) -> MDP:
    """One transition from feature 1 to feature 2, repeated and never followed (section 11.2)."""
    outcomes = Outcomes.of([(0, 0, 1, 1, 0), (1, 0, 1, 1, 0)], truncated=True)
    return MDP.create(
        outcomes, gamma=gamma, features=[[1], [2]], start=[1, 0], initial_weights=[10]
    )


def tsitsiklis_van_roy(gamma: float = 0.99, end_prob: float = 0.01) -> MDP:
    """w → 2w, where the second state loops or ends, and both are updated equally (example 11.1)."""
    rows = [(0, 0, 1, 1, 0), (1, 0, 1 - end_prob, 1, 0), (1, 0, end_prob, None, 0)]
    outcomes = Outcomes.of(rows, truncated=True)
    return MDP.create(outcomes, gamma=gamma, features=[[1], [2]], initial_weights=[1])


def baird(gamma: float = 0.99, on_policy: bool = False) -> MDP:
    """Baird's seven-state star (figure 11.1). `on_policy` makes the behaviour the target too."""
    dashed = [(s, 0, 1 / 6, to, 0.0) for s in range(7) for to in range(6)]
    solid = [(s, 1, 1.0, 6, 0.0) for s in range(7)]
    return MDP.create(
        Outcomes.of(dashed + solid),
        gamma=gamma,
        behavior=[6 / 7, 1 / 7],
        target=[6 / 7, 1 / 7] if on_policy else [0, 1],
        features=np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]]),
        initial_weights=[1, 1, 1, 1, 1, 1, 10, 1],
        state_names=list("1234567"),
        action_names=["dashed", "solid"],
    )


def spiral(gamma: float = 0.9) -> MDP:
    """Three states in a ring, for the `Spiral` approximator (Tsitsiklis & Van Roy 1997)."""
    rows = [(s, 0, 0.5, to % 3, 0) for s in range(3) for to in (s, s + 1)]
    return MDP.create(Outcomes.of(rows), gamma=gamma)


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
    """Two processes with the same data and different value errors (section 11.6)."""
    if not second:
        return MDP.create(Outcomes.of([(0, 0, 0.5, 0, 0), (0, 0, 0.5, 0, 2)]), gamma=gamma)
    rows = [(s, 0, 0.5, to, 2 * s) for s in range(2) for to in range(2)]
    return MDP.create(Outcomes.of(rows), gamma=gamma, features=[[1], [1]])


def be_pair(gamma: float = 0.9, second: bool = False) -> MDP:
    """Two processes with the same data and different Bellman-error minima (example 11.4)."""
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
