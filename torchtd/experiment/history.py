"""The metrics of all runs at all evaluation points, and their statistics over seeds."""

import re
from typing import Any

import numpy as np
import torch

from torchtd.exact.mdp import Array
from torchtd.experiment.metrics import RATIOS_OF_TOTALS


def evaluation_points(budget: int, every: int) -> Array:
    return np.append(np.arange(0, budget, every), budget)


def is_single_weight(name: str) -> bool:
    return bool(re.fullmatch(r"w\d+", name))


class History:
    """Holds what was measured as `[points, settings, seeds]`, filled point by point."""

    def __init__(self, points: Array, settings: int, seeds: int) -> None:
        self.points, self.shape = points, (settings, seeds)
        self.series: dict[str, Array] = {}
        self.length = 0

    def record(self, settings: list[int], measured: dict[str, Array]) -> None:
        """Enter some settings' metrics at the next point."""
        for name, values in measured.items():
            self._series(name, values)[self.length, settings] = values.reshape(len(settings), -1)

    def metrics(self, points: slice = slice(None)) -> dict[str, Array]:
        """Each metric at some of the points so far, as `[settings, seeds, points]`."""
        first, stop, _ = points.indices(self.length)
        found = {k: x[first:stop] for k, x in self.series.items() if not k.startswith("total_")}
        if "total_steps" in self.series:
            before = np.maximum(np.arange(first, stop) - 1, 0)
            for name, pair in RATIOS_OF_TOTALS.items():
                amount, count = (self.series[k][first:stop] - self.series[k][before] for k in pair)
                found[name] = amount / np.where(count > 0, count, np.nan)
        return {name: x.transpose(1, 2, 0) for name, x in found.items()}

    def snapshot(self) -> dict[str, Any]:
        series = {name: torch.from_numpy(x[: self.length]) for name, x in self.series.items()}
        return {"points": self.points[: self.length].tolist(), "series": series}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Take up earlier points. A last one that fell between two regular ones gives way."""
        points = snapshot["points"]
        self.length = int((self.points[: len(points)] == points).sum())
        for name, x in snapshot["series"].items():
            self._series(name, x.numpy())[: self.length] = x[: self.length].numpy()

    def _series(self, name: str, like: Array) -> Array:
        if name not in self.series:
            dtype = like.dtype if is_single_weight(name) else float
            self.series[name] = np.full((len(self.points), *self.shape), np.nan, dtype)
        return self.series[name]


def mean_and_stderr(name: str, values: Array, axis: int = 1) -> tuple[Array, Array]:
    """Over an axis. A diverged run's NaN makes them NaN. Only in a metric that needs a finished
    episode does NaN mean "no value", and is left out."""
    counted = ~np.isnan(values) if name in RATIOS_OF_TOTALS else np.ones(values.shape, bool)
    count = counted.sum(axis)
    with np.errstate(all="ignore"):
        mean = values.sum(axis, where=counted) / count
        squares = ((values - np.expand_dims(mean, axis)) ** 2).sum(axis, where=counted)
        return mean, np.sqrt(squares / (count * (count - 1)))
