"""Means over seeds and over the points of a run."""

import re

import numpy as np

from torchtd.arrays import Array
from torchtd.config.schema import Setting
from torchtd.store.diagnostics import DIAGNOSTICS

LARGEST_REWARD = "total_largest_reward"

RATIOS_OF_TOTALS = {
    "episode_return": ("total_return", "total_episodes"),
    "episode_length": ("total_length", "total_episodes"),
    "reward_rate": ("total_reward", "total_steps"),
}
"""Metrics that average over the time since the previous point. Each is the growth of its first
total divided by the growth of its second."""


def scored(points: Array, setting: Setting) -> Array:
    """Which points count in an average over a run.

    In control, those before the first update are left out: one untrained policy that walks off a
    cliff can outweigh all the rest.
    """
    if not setting.algo.control:
        return np.ones(len(points), bool)
    untrained = np.max(setting.config["algo.learning_starts"]) if setting.steps else 0
    return np.asarray((points > untrained) | (points == points[-1]))


def is_single_weight(name: str) -> bool:
    return bool(re.fullmatch(r"w\d+", name))


def has_value(name: str, values: Array) -> Array:
    return ~np.isnan(values) if has_gaps(name) else np.ones(values.shape, bool)


def has_gaps(name: str) -> bool:
    """Whether NaN means "no value": no episode has ended, or no diagnosis was due."""
    return name in RATIOS_OF_TOTALS or name in DIAGNOSTICS


def mean_of(name: str, values: Array, axis: int) -> Array:
    """The mean of the entries that have a value. A diverged run's NaN makes the mean NaN."""
    with np.errstate(all="ignore"):
        if not has_gaps(name):
            return np.asarray(values.sum(axis, float) / values.shape[axis])
        counted = has_value(name, values)
        return np.asarray(values.sum(axis, float, where=counted) / counted.sum(axis))


def mean_and_stderr(name: str, values: Array, axis: int = 1) -> tuple[Array, Array]:
    counted, mean = has_value(name, values), mean_of(name, values, axis)
    count = counted.sum(axis)
    with np.errstate(all="ignore"):
        squares = ((values - np.expand_dims(mean, axis)) ** 2).sum(axis, where=counted)
        return mean, np.sqrt(squares / (count * (count - 1)))
