"""The metrics of a chunk's runs at all evaluation points."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from torchtd.arrays import Array
from torchtd.config.schema import Setting
from torchtd.store.diagnostics import DIAGNOSTICS
from torchtd.store.statistics import LARGEST_REWARD, RATIOS_OF_TOTALS

_ALL = slice(None)


def evaluation_points(setting: Setting) -> Array:
    """The steps or episodes at which metrics are taken.

    Only the last depends on the budget. A run with several environments, or with rollouts, takes
    many steps at once, so each point in steps is rounded up to a multiple of that number.
    """
    budget, per_decade = setting.steps or setting.episodes or 0, setting.eval_per_decade
    if per_decade:
        points = (
            (10 ** (np.arange(per_decade * math.log10(budget)) / per_decade)).round().astype(int)
        )
    else:
        points = np.arange(0, budget, setting.eval_every)
    together = setting.num_envs * (setting.algo.rollout or 1) if setting.steps else 1
    return np.unique(-(-np.concatenate([[0], points, [budget]]) // together) * together)


class History:
    """What was measured, as `[points, runs]`, filled point by point.

    Attributes:
        wanted: the metrics to keep, if not all.
        ends: the figures by which divergence is judged, even if they are not `wanted`. They are the
            latest `rmsve`, `weight_norm` and largest reward, and the first of each under
            `first_<name>`.
        for_the_board: what only TensorBoard shows, by the position of its point.
    """

    def __init__(self, points: Array, dtype: str, wanted: Collection[str] | None) -> None:
        self.points, self.wanted, self.dtype = points, wanted, dtype
        self.series: dict[str, Array] = {}
        self.ends: dict[str, Array] = {}
        self.for_the_board: dict[int, dict[str, Any]] = {}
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
        """Add the metrics of the next point.

        Runs keep to the metrics that they began with, even if they are resumed by a later version
        that can measure more. Only a diagnostic may begin at any point.
        """
        if self.length:
            usual = {*self.series, *self.ends, LARGEST_REWARD, *DIAGNOSTICS}
            measured = {name: x for name, x in measured.items() if name in usual}
            measured = {k: np.full(x.shape[1], np.nan) for k, x in self.series.items()} | measured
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
            "for_the_board": self.for_the_board,
            "ends": {name: torch.from_numpy(x) for name, x in self.ends.items()},
        }

    def restore(self, snapshot: dict[str, Any]) -> "History":
        """Continue from the points in a snapshot, without copying its arrays.

        If an earlier budget ended between two of the present points, its last point is dropped.
        """
        points = snapshot["points"].numpy()
        self.length = int(np.isin(points, self.points).sum())
        self.series = {name: x.numpy() for name, x in snapshot["series"].items()}
        self.ends = {name: x.numpy() for name, x in snapshot["ends"].items()}
        self.for_the_board = dict(snapshot.get("for_the_board", {}))
        return self

    def _series(self, name: str, runs: int) -> Array:
        earlier = self.series.get(name)
        if earlier is None or not earlier.flags.owndata:
            dtype = float if name.startswith("total_") else self.dtype
            self.series[name] = np.empty((len(self.points), runs), dtype)
            self.series[name][: self.length] = np.nan
            if earlier is not None:
                self.series[name][: self.length] = earlier[: self.length]
        return self.series[name]
