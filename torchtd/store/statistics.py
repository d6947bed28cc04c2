"""Means over seeds and over the points of a run."""

import re

import numpy as np

from torchtd.arrays import Array
from torchtd.config.schema import Setting

LARGEST_REWARD = "total_largest_reward"

RATIOS_OF_TOTALS = {
    "episode_return": ("total_return", "total_episodes"),
    "episode_length": ("total_length", "total_episodes"),
    "reward_rate": ("total_reward", "total_steps"),
}
"""Metrics that average over the time since the last point: the growth of one total per another."""


def scored(points: Array, setting: Setting) -> Array:
    """Which points an average over a run counts. In control it leaves out those before the first
    update: one untrained policy that walks off a cliff can outweigh all the rest."""
    if not setting.algo.control:
        return np.ones(len(points), bool)
    untrained = np.max(setting.config["algo.learning_starts"]) if setting.steps else 0
    return np.asarray((points > untrained) | (points == points[-1]))


def is_single_weight(name: str) -> bool:
    return bool(re.fullmatch(r"w\d+", name))


def has_value(name: str, values: Array) -> Array:
    """Only in a metric that needs a finished episode does NaN mean "no value"."""
    return ~np.isnan(values) if name in RATIOS_OF_TOTALS else np.ones(values.shape, bool)


def mean_of(name: str, values: Array, axis: int) -> Array:
    """Over the entries that have a value. A diverged run's NaN makes it NaN."""
    with np.errstate(all="ignore"):
        if name not in RATIOS_OF_TOTALS:
            return np.asarray(values.sum(axis, float) / values.shape[axis])
        counted = has_value(name, values)
        return np.asarray(values.sum(axis, float, where=counted) / counted.sum(axis))


def mean_and_stderr(name: str, values: Array, axis: int = 1) -> tuple[Array, Array]:
    counted, mean = has_value(name, values), mean_of(name, values, axis)
    count = counted.sum(axis)
    with np.errstate(all="ignore"):
        squares = ((values - np.expand_dims(mean, axis)) ** 2).sum(axis, where=counted)
        return mean, np.sqrt(squares / (count * (count - 1)))
