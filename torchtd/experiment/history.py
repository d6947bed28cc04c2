"""The metrics of a chunk's runs at all evaluation points, and their statistics over seeds."""

import math
import re
from typing import Any

import numpy as np
import torch

from torchtd.exact.mdp import Array
from torchtd.experiment.metrics import LARGEST_REWARD, RATIOS_OF_TOTALS
from torchtd.experiment.settings import Config

_ALL = slice(None)


def evaluation_points(config: Config) -> Array:
    """Where metrics are taken. But for the last, they do not depend on the budget."""
    budget, per_decade = config["steps"] or config["episodes"], config["eval_per_decade"]
    if not per_decade:
        return np.append(np.arange(0, budget, config["eval_every"]), budget)
    powers = 10 ** (np.arange(per_decade * math.log10(budget)) / per_decade)
    return np.unique([0, *powers.round().astype(int), budget])


def scored(points: Array, config: Config) -> Array:
    """Which points an average over a run counts. In control it leaves out those before the first
    update: one untrained policy that walks off a cliff can outweigh all the rest."""
    if config["algo.target"] == "state":
        return np.ones(len(points), bool)
    untrained = np.max(config["algo.learning_starts"]) if config["steps"] else 0
    return np.asarray((points > untrained) | (points == points[-1]))


def is_single_weight(name: str) -> bool:
    return bool(re.fullmatch(r"w\d+", name))


class History:
    """What was measured, as `[points, runs]`, filled point by point.

    Attributes:
        wanted: the metrics to keep, if not all.
        ends: what divergence is judged by, kept or not: the latest `rmsve` and `weight_norm`,
            each also as `first_…`, and the largest reward.
    """

    def __init__(self, points: Array, config: Config) -> None:
        self.points, self.wanted, self.dtype = points, config["metrics"], config["dtype"]
        self.series: dict[str, Array] = {}
        self.ends: dict[str, Array] = {}
        self.length = 0

    @property
    def complete(self) -> bool:
        return self.length == len(self.points)

    @property
    def names(self) -> list[str]:
        names = [name for name in self.series if not name.startswith("total_")]
        ratios = [name for name, pair in RATIOS_OF_TOTALS.items() if {*pair} <= {*self.series}]
        return [name for name in names + ratios if not self.wanted or name in self.wanted]

    def record(self, measured: dict[str, Array]) -> None:
        sources = [x for name in self.wanted or () for x in RATIOS_OF_TOTALS.get(name, [name])]
        for name, values in measured.items():
            if name != LARGEST_REWARD and (name in sources or not self.wanted):
                with np.errstate(over="ignore"):
                    self._series(name, len(values))[self.length] = values
        ends = {x: measured[x] for x in ("rmsve", "weight_norm", LARGEST_REWARD) if x in measured}
        self.ends |= ends | {f"first_{name}": x for name, x in ends.items() if self.length == 0}
        self.length += 1

    def metric(self, name: str, points: Any = _ALL, runs: slice = _ALL) -> Array:
        """A metric at some of the points so far, as `[runs, points]`."""
        if name not in RATIOS_OF_TOTALS:
            return self.series[name][: self.length, runs][points].T
        now = np.arange(self.length)[points]
        totals = (self.series[total][:, runs] for total in RATIOS_OF_TOTALS[name])
        amount, count = (x[now] - x[np.maximum(now - 1, 0)] for x in totals)
        return np.asarray(amount / np.where(count > 0, count, np.nan)).T

    def snapshot(self) -> dict[str, Any]:
        return {
            "points": torch.from_numpy(self.points[: self.length]),
            "series": {name: torch.from_numpy(x[: self.length]) for name, x in self.series.items()},
            "ends": {name: torch.from_numpy(x) for name, x in self.ends.items()},
        }

    def restore(self, snapshot: dict[str, Any]) -> "History":
        """Take up earlier points, without a copy. A last one that fell between two regular ones
        gives way."""
        points = snapshot["points"].numpy()
        self.length = int(np.isin(points, self.points).sum())
        self.series = {name: x.numpy() for name, x in snapshot["series"].items()}
        self.ends = {name: x.numpy() for name, x in snapshot["ends"].items()}
        return self

    def _series(self, name: str, runs: int) -> Array:
        earlier = self.series.get(name)
        if earlier is None or not earlier.flags.owndata:
            dtype = float if name.startswith("total_") else self.dtype
            self.series[name] = np.empty((len(self.points), runs), dtype)
            if earlier is not None:
                self.series[name][: self.length] = earlier[: self.length]
        return self.series[name]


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
