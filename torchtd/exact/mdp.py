"""A finite Markov decision process, as data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.keys import Defaults

TOLERANCE = 1e-6


class Outcomes(NamedTuple):
    """Everything that can follow a state and an action, one entry per possibility.

    The fields are arrays of equal length. After an outcome that is `terminal` or `truncated`, the
    process starts again.

    Attributes:
        state: the index of S.
        action: the index of A.
        prob: the outcome's probability, given S and A.
        next_state: the index of S′.
        reward: R.
        terminal: whether the episode terminates, so that S′ has no value.
        truncated: whether the episode is cut short, so that it ends but S′ still has a value.
    """

    state: Array
    action: Array
    prob: Array
    next_state: Array
    reward: Array
    terminal: Array
    truncated: Array

    @classmethod
    def of(
        cls, rows: Iterable[tuple[int, int, float, int | None, float]], truncated: bool = False
    ) -> "Outcomes":
        """Build the outcomes from one tuple for each.

        Args:
            rows: tuples of (state, action, probability, next state, reward). A next state of None
                terminates the episode.
            truncated: whether every outcome that does not terminate is truncated.
        """
        state, action, prob, after, reward = zip(*rows, strict=True)
        terminal = np.array([s is None for s in after])
        return cls(
            np.array(state),
            np.array(action),
            np.array(prob, float),
            np.where(terminal, state, [s or 0 for s in after]),
            np.array(reward, float),
            terminal,
            ~terminal & truncated,
        )

    def ending_where_absorbed(self) -> "Outcomes":
        """Mark as terminal each outcome that enters an absorbing state.

        An absorbing state only ever leads to itself, for no reward. The values do not change. But
        the process now restarts, so the absorbing state no longer takes the other states' share of
        the weighting.
        """
        goes_on = (self.next_state != self.state) | (self.reward != 0) | self.terminal
        absorbing = np.setdiff1d(self.state, self.state[goes_on & (self.prob > 0)])
        return self._replace(terminal=self.terminal | np.isin(self.next_state, absorbing))

    def take(self, index: Array) -> "Outcomes":
        """The outcomes that `index` selects, which is a mask or an array of positions."""
        return Outcomes._make(column[index] for column in self)


@dataclass(frozen=True, eq=False)
class MDP:
    """A finite MDP with two policies and features. Build one with `create` or `from_arrays`.

    Attributes:
        outcomes: all the possible steps, with their probabilities and rewards.
        behavior: b, `[states, actions]`.
        target: π, `[states, actions]`.
        given_features: the features that it was built with, `[states, d]`, or None for a table. Use
            `features`, which covers both cases.
        gamma: γ, the discount.
        start: the distribution of first states.
        interest: how much each state matters to emphatic methods.
        weighting: the objectives' state weighting, if it is not b's stationary distribution.
        initial_weights: where linear methods start, if not at zero.
        state_names: a name for each state.
        action_names: a name for each action.
        defaults: default values of config keys, such as step sizes, that suit training on it.
        features_of: a function from a seed to that run's features, if each run draws its own.
        in_control: a function that builds the version of this problem for control, with features
            for each action, if there is one.
    """

    outcomes: Outcomes
    behavior: Array
    target: Array
    given_features: Array | None
    gamma: float
    start: Array
    interest: Array
    weighting: Array | None
    initial_weights: Array | None
    state_names: Sequence[str]
    action_names: Sequence[str]
    defaults: Defaults = ()
    features_of: Callable[[int], Array] | None = None
    in_control: Callable[[], "MDP"] | None = None

    @cached_property
    def features(self) -> Array:
        """Each state's features, `[states, d]`. By default they are one-hot."""
        return np.eye(self.num_states) if self.given_features is None else self.given_features

    @cached_property
    def offered(self) -> Array:
        """Which actions each state has, `[states, actions]`."""
        offered = np.zeros(self.behavior.shape, bool)
        offered[self.outcomes.state, self.outcomes.action] = True
        return offered

    def with_features(self, features: ArrayLike) -> "MDP":
        """The same process with other features, `[states, d]`.

        Any `initial_weights` are refitted by least squares, so that the initial values stay as
        close to the old ones as the new features allow.
        """
        x, weights = _array("features", features, (self.num_states, -1)), self.initial_weights
        if weights is not None:
            weights = np.linalg.lstsq(x, self.features @ weights)[0]
        return replace(
            self, given_features=x, initial_weights=weights, features_of=None, in_control=None
        )

    @property
    def num_states(self) -> int:
        """The number of states."""
        return len(self.state_names)

    @property
    def num_actions(self) -> int:
        """The number of actions, including any that only some states offer."""
        return len(self.action_names)

    @classmethod
    def create(
        cls,
        outcomes: Outcomes,
        *,
        gamma: float,
        behavior: ArrayLike | None = None,
        target: ArrayLike | None = None,
        features: ArrayLike | None = None,
        start: ArrayLike | None = None,
        interest: ArrayLike | None = None,
        weighting: ArrayLike | None = None,
        initial_weights: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        defaults: Defaults = (),
    ) -> "MDP":
        """Check the arguments, fill in those that are left out, and build the MDP.

        Args:
            outcomes: all the possible steps, with their probabilities and rewards.
            gamma: γ, the discount.
            behavior: b, `[states, actions]`, or one row for all states. By default it is uniform
                over each state's actions.
            target: π, in the same form. By default it is b.
            features: each state's features, `[states, d]`. By default they are tabular.
            start: the distribution of first states. By default it is uniform.
            interest: how much each state matters to emphatic methods. By default it is 1.
            weighting: the objectives' state weighting. By default it is b's stationary
                distribution.
            initial_weights: where linear methods start, `[d]`. By default they start at zero.
            state_names: a name for each state. By default they are numbered.
            action_names: a name for each action. By default they are numbered.
            defaults: default values of config keys that suit training on it.
        """
        states = state_names or [str(s) for s in range(outcomes.state.max() + 1)]
        actions = action_names or [str(a) for a in range(outcomes.action.max() + 1)]
        count, shape = len(states), (len(states), len(actions))
        if not 0 <= gamma <= 1:
            raise InputError(f"gamma must lie in [0, 1], but is {gamma}")
        totals = _check_outcomes(outcomes, states, actions)
        available = totals > 0

        if behavior is None:
            behavior = available / available.sum(1, keepdims=True)
        b = _policy("behaviour", behavior, shape, states)
        pi = b if target is None else _policy("target", target, shape, states)
        unavailable = (b > 0) & ~available
        if unavailable.any():
            s, a = np.argwhere(unavailable)[0].tolist()
            raise InputError(
                f"the transitions of state {states[s]}, action {actions[a]} sum to 0, not 1"
            )
        uncovered = (pi > 0) & (b == 0)
        if uncovered.any():
            s, a = np.argwhere(uncovered)[0].tolist()
            raise InputError(
                f"in state {states[s]} the target policy takes action {actions[a]}, "
                "which the behaviour policy never does"
            )

        x = None if features is None else _array("features", features, (count, -1))
        if initial_weights is not None:
            width = count if x is None else x.shape[1]
            initial_weights = _array("initial_weights", initial_weights, (width,))
        interest = np.ones(count) if interest is None else _array("interest", interest, (count,))
        if (interest < 0).any() or not interest.any():
            raise InputError("interest must be positive somewhere and negative nowhere")
        outcomes = outcomes.take(outcomes.prob > 0)
        outcomes = outcomes._replace(prob=outcomes.prob / totals[outcomes.state, outcomes.action])
        return cls(
            outcomes.take(np.argsort(outcomes.state, kind="stable")),
            b,
            pi,
            x,
            float(gamma),
            np.full(count, 1 / count) if start is None else _distribution("start", start, count),
            interest,
            None if weighting is None else _distribution("weighting", weighting, count),
            initial_weights,
            states,
            actions,
            defaults,
        )

    @classmethod
    def from_arrays(
        cls,
        transitions: ArrayLike,
        rewards: ArrayLike,
        *,
        terminal: Sequence[int] = (),
        **parts: Any,
    ) -> "MDP":
        """Build an MDP from dense arrays of transition probabilities and rewards.

        Args:
            transitions: p(s′|s,a), `[states, actions, states]`.
            rewards: `[states, actions]` or `[states, actions, states]`.
            terminal: the states that end an episode when entered, as indices or as a mask. Their
                own rows are ignored, and the default start leaves them out. A state that only
                loops, for no reward, ends an episode too.
            **parts: the keywords of `create`, of which `gamma` is required.
        """
        p = _array("transitions", transitions, (-1, -1, -1))
        count, actions = p.shape[:2]
        p = _array("transitions", p, (count, actions, count))
        r = _array("rewards", rewards, p.shape if np.ndim(rewards) == 3 else p.shape[:2])
        r = np.broadcast_to(r.reshape(count, actions, -1), p.shape)
        listed = np.asarray(terminal)
        if listed.dtype == bool and listed.shape == (count,):
            listed = np.flatnonzero(listed)
        ends = np.isin(np.arange(count), listed)
        if listed.dtype == bool or ends.sum() != listed.size or ends.all():
            raise InputError(f"terminal must list some, not all, of the states 0 to {count - 1}")
        p[ends] = 0
        p[ends, :, ends] = 1
        s, a, s2 = np.nonzero(p)
        reward = np.where(ends[s], 0, r[s, a, s2])
        outcomes = Outcomes(s, a, p[s, a, s2], s2, reward, ends[s2], np.zeros(len(s), bool))
        defaults: dict[str, Any] = {
            "start": ~ends / (~ends).sum(),
            "state_names": [str(i) for i in range(count)],
            "action_names": [str(i) for i in range(actions)],
        }
        return cls.create(outcomes.ending_where_absorbed(), **defaults | parts)


def _check_outcomes(outcomes: Outcomes, states: Sequence[str], actions: Sequence[str]) -> Array:
    """The total probability of each state and action: 1, or 0 if the action is not offered."""
    o = outcomes
    faults = {
        "a probability outside [0, 1]": ~((o.prob >= 0) & (o.prob <= 1 + TOLERANCE)),
        "a reward that is not finite": ~np.isfinite(o.reward),
        "a next state that does not exist": (o.next_state < 0) | (o.next_state >= len(states)),
    }
    for fault, where in faults.items():
        if where.any():
            i = np.flatnonzero(where)[0]
            raise InputError(
                f"state {states[o.state[i]]}, action {actions[o.action[i]]} has {fault}"
            )
    totals = np.zeros((len(states), len(actions)))
    np.add.at(totals, (o.state, o.action), o.prob)
    wrong_total = (totals > 0) & (abs(totals - 1) > TOLERANCE)
    if wrong_total.any():
        s, a = np.argwhere(wrong_total)[0].tolist()
        raise InputError(
            f"the transitions of state {states[s]}, action {actions[a]} sum to "
            f"{totals[s, a]:.8g}, not 1"
        )
    dead_ends = ~totals.any(1)
    if dead_ends.any():
        s = int(np.flatnonzero(dead_ends)[0])
        raise InputError(f"state {states[s]} has no transitions")
    return totals


def _array(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A finite float copy of `values`, of `shape`, in which −1 stands for any size."""
    try:
        array = np.asarray(values, float).copy()
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, in rows of equal length") from None
    sizes = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or not array.size or any(n not in (-1, m) for n, m in sizes):
        wanted = ", ".join("any" if n < 0 else str(n) for n in shape)
        raise InputError(f"{name} must have shape [{wanted}], not {list(array.shape)}")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name} is not finite at {index}")
    return array


def _distribution(name: str, values: ArrayLike, count: int) -> Array:
    p = _array(name, values, (count,))
    if (p < 0).any() or abs(p.sum() - 1) > TOLERANCE:
        raise InputError(f"{name} must be probabilities that sum to 1; they sum to {p.sum():.8g}")
    return p / float(p.sum())


def _policy(name: str, values: ArrayLike, shape: tuple[int, int], states: Sequence[str]) -> Array:
    one_row = np.array(values, object).ndim == 1
    p = np.broadcast_to(_array(f"the {name} policy", values, shape[one_row:]), shape)
    totals: Array = p.sum(1, keepdims=True)
    invalid = (p < 0).any(1) | (abs(totals[:, 0] - 1) > TOLERANCE)
    if invalid.any():
        s = int(np.flatnonzero(invalid)[0])
        raise InputError(
            f"the {name} policy in state {states[s]} is {p[s].tolist()}: "
            "these must be probabilities that sum to 1"
        )
    return p / totals
