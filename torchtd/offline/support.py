"""How much of the target policy a log never shows.

An interval measures how the logged episodes vary. It knows nothing of an action that the target
takes and that the behaviour took too rarely to be logged, whose return could be anything.
"""

import numpy as np
import polars as pl

from torchtd.arrays import Array
from torchtd.offline.estimators import Estimate, Sampling

_NEGLIGIBLE = 1e-5
"""Probabilities that were stored as float32 miss a total of 1 by less than this."""

_MOST_SHIFT = 0.05
"""The largest unseen share × √episodes at which an estimate keeps its interval. Beyond it, unseen
returns 40 standard deviations from the others would move the value by half the interval's width."""


def missed_by_step(
    pi: Array, b: Array, action: Array | None, states: Array | None, policy: Array | None
) -> Array:
    """For each row, the target's probability of an action that no logged row stands in for.

    Args:
        pi, b: the target's and the behaviour's probability of the action taken.
        action, states: a label of each row's action and of its observation, if the log has them.
        policy: the target's probability of every action, if known. `action` then counts from 0.
    """
    rows = pl.DataFrame({"pi": pi, "b": b, "action": 0 if action is None else action})
    if policy is not None:
        rows = rows.with_columns(pi=policy[np.arange(len(policy)), action])
    largest = float((rows["pi"] / rows["b"]).to_numpy().max())
    missed = _left_over(rows.with_columns(state=0), largest, action is not None)
    if states is not None:
        by_state = _left_over(rows.with_columns(state=states), largest, action is not None)
        missed = np.maximum(missed, by_state)
    if policy is not None and action is not None:
        counts = np.bincount(action, minlength=policy.shape[1])
        never = policy[:, counts == 0].sum(1)
        # Among many rare actions, those logged once stand in for those not logged (Good–Turing).
        if never.sum() > 2 * (pi / b)[counts[action] == 1].sum():
            missed = np.maximum(missed, never)
    return np.where(missed > _NEGLIGIBLE, missed, 0)


def _left_over(rows: pl.DataFrame, largest_ratio: float, labelled: bool) -> Array:
    """For each row, the target's probability of the actions never logged in that row's state.

    A small log leaves out some actions in some states. Importance sampling makes up for that with
    rows elsewhere that have a similar ratio π/b. So the unlogged actions count only if their ratio,
    taken together, is above every logged one. A state in which the policies change from row to row
    gets 0, since its remainder means nothing.
    """
    count, b = pl.col("len"), pl.col("b")
    copies = pl.lit(1)
    if not labelled:  # Several actions may have the same probabilities, and are then logged more.
        surely = (count - 4 * count.sqrt()) / (count.sum().over("state") * b)
        copies = surely.ceil().clip(1)
    pi_left, b_left = (1 - (pl.col("copies") * pl.col(p)).sum() for p in ("pi", "b"))
    steady = (b_left > -_NEGLIGIBLE) & ((pl.col("action").n_unique() == pl.len()) | (not labelled))
    states = (
        rows.group_by(pl.all())
        .len()
        .with_columns(copies=copies)
        .group_by("state")
        .agg(left=pi_left.round(12), counts=steady & (pi_left > 1.05 * largest_ratio * b_left))
        .filter("counts", pl.col("left") > _NEGLIGIBLE)
    )
    if states.is_empty():
        return np.zeros(rows.height)
    return rows["state"].replace_strict(states["state"], states["left"], default=0.0).to_numpy()


def never_taken(sampling: Sampling) -> float:
    """The target's discounted chance of taking, in an episode, an action in `Log.missed`."""
    missed = sampling.log.missed
    return 0.0 if missed is None else min(float(_by_episode(sampling, missed).mean()), 1.0)


def weight_lost(sampling: Sampling) -> float:
    """How far the weights clearly fall short of averaging 1, discounted by when they do.

    They fall short by the share of the target's episodes that the log does not show, whether or
    not any one action is missing.
    """
    lost = _by_episode(sampling, -np.expm1(sampling.log.log_ratio.clip(max=100)))
    clear = lost.mean() > 4 * lost.std() / len(lost) ** 0.5 + _NEGLIGIBLE
    return min(float(lost.mean()), 1.0) if clear else 0.0


def _by_episode(sampling: Sampling, chance: Array) -> Array:
    """Σ γᵗ ρ₀⋯ρ_{t−1} chance_t, whose mean is the target's own expectation of Σ γᵗ chance_t."""
    before = np.roll(sampling.log_weight.numpy(), 1)
    before[sampling.log.starts] = 0
    return sampling.log.totals(np.exp(before.clip(max=100)) * sampling.discount * chance)


def allowing_for(share: float, episodes: float, estimate: Estimate) -> Estimate:
    """The estimate, without its interval if an unseen `share` of the target could overturn that."""
    if share * episodes**0.5 <= _MOST_SHIFT:
        return estimate
    return estimate.without_interval(f"{percent(share)} of the target is never logged")


def percent(share: float) -> str:
    return f"{100 * share:.{2 if share < 0.995 else 3}g}%"
