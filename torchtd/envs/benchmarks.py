"""The finite problems on which prediction methods are compared."""

from dataclasses import replace
from itertools import combinations
from typing import Annotated

import numpy as np

from torchtd.arrays import Array
from torchtd.envs.budgets import NOISY_CONTROL, to_predict
from torchtd.errors import InputError
from torchtd.exact import MDP, Outcomes
from torchtd.keys import COUNT, Defaults, Size

MAX_ENTRIES = 2**24
_BOYAN: Defaults = [
    to_predict(10_000),
    {"when": {"net": "linear", "optim": "adagrad"}, "set": {"optim.lr": 1}},
]


def random_walk(gamma: float = 1.0) -> MDP:
    """Five states between ends that pay −1 and +1; π leans right (Ghiassian et al. 2020)."""
    left = [(s, 0, 1, s - 1 if s else None, -(s == 0)) for s in range(5)]
    right = [(s, 1, 1, s + 1 if s < 4 else None, int(s == 4)) for s in range(5)]
    return MDP.create(
        Outcomes.of(left + right),
        gamma=gamma,
        target=[0.4, 0.6],
        start=np.eye(5)[2],
        action_names=["left", "right"],
    )


def inverted_features(states: int) -> Array:
    """Each state has every feature but its own, at unit length (Sutton et al. 2009)."""
    return (1 - np.eye(states)) / max(states - 1, 1) ** 0.5


def dependent_features(states: int) -> Array:
    """Too few features for the true values: 100, 110, 111, 011, 001 at unit length, for five."""
    width = (states + 1) // 2
    since = np.arange(states)[:, None] - np.arange(width)
    on = (since >= 0) & (since <= states - width)
    return np.asarray(on / np.sqrt(on.sum(1, keepdims=True)))


def random_walk_1000(gamma: float = 1.0) -> MDP:
    """Jumps of up to 100 along 1,000 states, seen as ten groups (Sutton & Barto, example 9.1)."""
    state, jump = np.repeat(np.arange(1000), 200), np.tile(np.r_[-100:0, 1:101], 1000)
    reward = 1.0 * (state + jump >= 1000) - (state + jump < 0)
    ends = reward != 0
    after = np.where(ends, state, state + jump)
    prob = np.full(len(state), 1 / 200)
    return MDP.create(
        Outcomes(state, 0 * state, prob, after, reward, ends, np.zeros_like(ends)),
        gamma=gamma,
        features=np.eye(10).repeat(100, 0),
        start=np.arange(1000) == 499,
        defaults=[
            to_predict(20_000),
            {"when": {"net": "averager"}, "set": {"features.name": "scaled"}},
            {"when": {"deep": True}, "set": {"features.name": "scaled"}},
        ],
    )


def boyan(gamma: float = 1.0) -> MDP:
    """Boyan's (2002) chain, whose values four hat features represent exactly."""
    rows = [(s, 0, 0.5, to if to < 12 else None, -3) for s in range(11) for to in (s + 1, s + 2)]
    outcomes = Outcomes.of([*rows, (11, 0, 1, None, -2)])
    return MDP.create(
        outcomes, gamma=gamma, features=_hats(12), start=np.eye(12)[0], defaults=_BOYAN
    )


def boyan_tdrc(gamma: float = 1.0) -> MDP:
    """Boyan's chain as Ghiassian et al. (2020) ran it: one step longer, and weighted evenly."""
    rows = [(s, 0, 0.5, to, -3) for s in range(11) for to in (s + 1, s + 2)]
    return MDP.create(
        Outcomes.of([*rows, (11, 0, 1, 12, -3), (12, 0, 1, None, -2)]),
        gamma=gamma,
        features=_hats(13),
        start=np.eye(13)[0],
        weighting=np.full(13, 1 / 13),
        defaults=_BOYAN,
    )


def _hats(states: int) -> Array:
    return (1 - abs(np.arange(states)[:, None] - np.arange(0, 13, 4)) / 4).clip(0)


def collision(gamma: float = 0.9) -> MDP:
    """Eight states towards a wall, from which b may turn away (Ghiassian & Sutton 2021).

    The features are those of seed 0; each run draws its own with `collision_features`.
    """
    forward = [(s, 0, 1, s + 1 if s < 7 else None, int(s == 7)) for s in range(8)]
    turn = [(s, 1, 1, None, 0) for s in range(4, 8)]
    mdp = MDP.create(
        Outcomes.of([*forward, *turn]),
        gamma=gamma,
        target=[1, 0],
        features=collision_features(0),
        start=[0.25] * 4 + [0] * 4,
        action_names=["forward", "turn"],
        defaults=[to_predict(20_000)],
    )
    return replace(mdp, features_of=collision_features)


_THREE_OF_SIX = np.array([np.isin(range(6), on) for on in combinations(range(6), 3)], float)


def collision_features(seed: int) -> Array:
    """Six binary features for each state, three of them on."""
    return np.random.default_rng(seed).choice(_THREE_OF_SIX, 8)


def random_mdp(
    gamma: float = 0.9,
    states: Size = 30,
    actions: Size = 2,
    branching: Size = 5,
    num_features: Size = 8,
    mdp_seed: Annotated[int, COUNT] = 0,
) -> MDP:
    """A continuing task with random successors, rewards, policies and unit-length features.

    The first successor of each state is the next one, so every state is visited. Each policy is
    half uniform, so no ratio exceeds `actions + 1`.

    Args:
        states: the number of states.
        actions: the number of actions in each state.
        branching: the number of successors of each state and action. Some may coincide.
        num_features: the length of each state's feature vector.
        mdp_seed: the seed from which the MDP is drawn. It is separate from the runs' seeds.
    """
    if states * max(actions * branching, num_features) > MAX_ENTRIES:
        raise InputError(
            f"a random MDP may have {MAX_ENTRIES:,} transitions (states × actions × branching) "
            "and as many feature values (states × num_features)"
        )
    rng = np.random.default_rng(mdp_seed)
    state, action, branch = np.indices((states, actions, branching)).reshape(3, -1)
    after = np.where(branch == 0, (state + 1) % states, rng.integers(states, size=len(state)))
    prob = rng.dirichlet(np.ones(branching), (states, actions)).ravel()
    reward = rng.normal(size=(states, actions))[state, action]
    behavior, target = (rng.dirichlet(np.ones(actions), (2, states)) + 1 / actions) / 2
    features = rng.normal(size=(states, num_features))
    never = np.zeros(len(state), bool)
    return MDP.create(
        Outcomes(state, action, prob, after, reward, never, never),
        gamma=gamma,
        behavior=behavior,
        target=target,
        features=features / np.linalg.norm(features, axis=1, keepdims=True),
        defaults=[to_predict(20_000), NOISY_CONTROL],
    )
