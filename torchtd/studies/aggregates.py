"""Methods across problems: interquartile means and performance profiles (Agarwal et al. 2021)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torchtd.arrays import Array
from torchtd.studies.comparison import Comparison

_RESAMPLES, _MOST_NUMBERS = 2000, 10**7


class Scale(NamedTuple):
    """The scores that count as 0 and as 1 on a problem, and where they came from."""

    low: float
    high: float
    source: str = "given"


class Estimate(NamedTuple):
    """A statistic, and its 95% interval."""

    value: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Aggregate:
    """The problems that are judged by one metric, and the methods that ran on all of them.

    Every problem counts equally, however many seeds it has.
    """

    comparisons: list[Comparison]
    scales: dict[str, Scale]

    @cached_property
    def methods(self) -> list[str]:
        return [
            x for x in self.comparisons[0].methods if all(x in c.methods for c in self.comparisons)
        ]

    def scaled(self, method: str) -> list[Array]:
        """The runs' scores on each problem, mapped by its `Scale`. A run with no score gets −∞."""
        found = []
        for c in self.comparisons:
            low, high, _ = self.scales[c.problem]
            scores = (c.scores(c.reported[method]) - low) / (high - low)
            found.append(np.where(np.isfinite(scores), scores, -np.inf))
        return found

    def interquartile_mean(self, method: str) -> Estimate:
        """The mean of the middle half of all the runs' scaled scores."""
        scores, weights = self._resampled(method)
        above = weights.cumsum(1)
        inside = (above.clip(0.25, 0.75) - (above - weights).clip(0.25, 0.75)).round(12)
        return _estimate(2 * (inside * np.where(inside > 0, scores, 0)).sum(1))

    def profile(self, method: str, thresholds: Array) -> Estimate:
        """The share of runs whose scaled score is above each threshold."""
        scores, weights = self._resampled(method)
        return _estimate(weights @ (scores[:, None] > thresholds))

    def _resampled(self, method: str) -> tuple[Array, Array]:
        """All the scaled scores in ascending order, and rows of weights for them.

        The first row weights the runs as they are. Each later row resamples the runs within every
        problem, which is the stratified bootstrap.
        """
        each, rng = self.scaled(method), np.random.default_rng(0)
        scores = np.concatenate(each)
        rows = min(_RESAMPLES, max(_MOST_NUMBERS // len(scores), 200))
        shares = [np.full(len(x), 1 / len(x)) for x in each]
        weights = np.hstack(
            [np.vstack([p, rng.multinomial(len(p), p, rows) / len(p)]) for p in shares]
        )
        order = scores.argsort()
        return scores[order], weights[:, order] / len(each)


def aggregates(comparisons: list[Comparison], own_scales: Mapping[str, Scale]) -> list[Aggregate]:
    """An `Aggregate` for each metric that ranks methods on several problems.

    Different metrics, such as errors and returns, are never mixed.
    """
    scales = {
        c.problem: own_scales.get(c.problem) or _usual_scale(c) for c in comparisons if c.sign
    }
    groups: dict[str, list[Comparison]] = {}
    for c in (c for c in comparisons if c.sign):
        low, high, _ = scales[c.problem]
        if c.sign * (low - high) > 0:
            groups.setdefault(c.metric, []).append(c)
    found = (Aggregate(own, scales) for own in groups.values() if len(own) > 1)
    return [each for each in found if each.methods]


def _usual_scale(c: Comparison) -> Scale:
    """The scale of a problem for which the user gave none.

    The best run's score counts as 1. The metric's mean at the start counts as 0, or the worst run's
    score if no run improved on that.
    """
    entries = c.reported.values()
    curves = [curve for entry in entries for curve in entry.curves(c.metric)]
    first = [x[np.isfinite(x)][0] for x in curves if np.isfinite(x).any()]
    scores = np.concatenate([*map(c.scores, entries)])
    scores = c.sign * scores[np.isfinite(scores)]
    if not first or not len(scores):
        return Scale(np.nan, np.nan)
    start, best, worst = (
        float(x) for x in (np.mean(first), c.sign * scores.min(), c.sign * scores.max())
    )
    if c.sign * (start - best) > 0:
        return Scale(start, best, "from the mean at the start to the best run")
    return Scale(worst, best, "from the worst run to the best")


def _estimate(statistics: Array) -> Estimate:
    return Estimate(
        statistics[0], *np.quantile(statistics[1:], [0.025, 0.975], 0, method="nearest")
    )
