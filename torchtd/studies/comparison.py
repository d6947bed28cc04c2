"""Methods on a problem: each setting's score, the best of them, and differences between methods."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from torchtd.arrays import Array
from torchtd.config.flat import Config, label
from torchtd.config.schema import typed
from torchtd.errors import InputError, unknown
from torchtd.store.statistics import has_value, mean_and_stderr, mean_of, scored
from torchtd.studies.stored import Result

log = logging.getLogger(__name__)

SCORES = ("average", "final")


class Interval(NamedTuple):
    """A mean over seeds, and the half-width of Student's 95% interval. NaN where undefined."""

    mean: Array
    half: Array

    @classmethod
    def of(cls, metric: str, values: Array) -> "Interval":
        """The interval of a metric's `values`, which have the seeds along their first axis."""
        mean, stderr = mean_and_stderr(metric, values, 0)
        return cls(mean, stdtrit(has_value(metric, values).sum(0) - 1, 0.975) * stderr)


@lru_cache(maxsize=1)
def _metric(result: Result, metric: str) -> Array:
    return result[metric]


@dataclass(eq=False)
class Entry:
    """One setting of a method. Its seeds may lie in several folders.

    Attributes:
        params: the values of the keys that the method's settings differ in.
        sources: each folder, with the setting's position in it.
    """

    params: Config
    sources: list[tuple[Result, int]] = field(default_factory=list)

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        seeds, first = np.unique(
            np.concatenate([r.seeds for r, _ in self.sources]), return_index=True
        )
        return seeds, first

    @property
    def seeds(self) -> Array:
        return self._distinct[0]

    @property
    def step(self) -> Array:
        return self.sources[0][0].step

    @property
    def config(self) -> Config:
        result, index = self.sources[0]
        return result.config_of(index)

    @cached_property
    def diverged(self) -> int:
        return int(
            np.concatenate([r.diverged[i] for r, i in self.sources])[self._distinct[1]].sum()
        )

    def curves(self, metric: str) -> Array:
        """A metric's learning curves, `[seeds, points]`."""
        for other, _ in self.sources[1:]:
            if not np.array_equal(other.step, self.step):
                raise InputError(
                    f"{self.sources[0][0].path} and {other.path} hold the same setting, but were "
                    "evaluated at different points. Leave one out."
                )
        return np.concatenate([_metric(r, metric)[i] for r, i in self.sources])[self._distinct[1]]


class Difference(NamedTuple):
    """`first` less `second`, on the seeds that both ran."""

    first: str
    second: str
    interval: Interval
    seeds: int
    better: str | None


class Comparison:
    """The methods of one problem, judged by one score of one metric.

    Attributes:
        methods: each method's settings.
        fresh: the methods' best settings on other seeds, where they have been rerun.
    """

    def __init__(
        self,
        problem: str,
        methods: dict[str, list[Entry]],
        metric: str | None = None,
        score: str = "average",
    ) -> None:
        if score not in SCORES:
            raise unknown("score", score, SCORES)
        self.problem, self.methods, self.score = problem, methods, score
        self.fresh: dict[str, Entry] = {}
        folders = {r: None for entries in methods.values() for e in entries for r, _ in e.sources}
        first = next(iter(folders))
        self.unit = first.summary["unit"]
        self.metric = first.stored_name(metric) if metric else _shared_metric(list(folders))
        about = first.summary["metrics"].get(self.metric, {"label": self.metric, "better": None})
        self.label, self.sign = about["label"], {"lower": 1, "higher": -1, None: 0}[about["better"]]
        if not self.sign:
            self.methods = _each_setting_apart(methods)
        self.points = reduce(np.intersect1d, (result.step for result in folders))
        if score == "average" and any(len(result.step) > len(self.points) for result in folders):
            shared = len(self.points)
            log.warning(
                "Note: averages on %s are over the %d points that all runs share.",
                problem or "this problem",
                shared,
            )
        self._scored = np.all([scored(self.points, typed(result.config)) for result in folders], 0)
        self._scores: dict[Entry, Array] = {}

    def name(self, method: str) -> str:
        return full_name(self.problem, method)

    def scores(self, entry: Entry) -> Array:
        """The score of each of a setting's runs, `[seeds]`."""
        if entry not in self._scores:
            points = self.points[-1:] if self.score == "final" else self.points[self._scored]
            curves = entry.curves(self.metric)[:, entry.step.searchsorted(points)]
            self._scores[entry] = mean_of(self.metric, curves, 1)
        return self._scores[entry]

    def interval(self, entry: Entry) -> Interval:
        return Interval.of(self.metric, self.scores(entry))

    def rank(self, entry: Entry) -> tuple[float, float, float]:
        """A key for sorting settings, with the best first.

        It is the share of runs that diverged, then the share that have no score, and then the mean
        score, signed so that less is better.
        """
        scores = self.scores(entry)
        mean = self.sign * float(mean_of(self.metric, scores, 0))
        missing = float(np.isnan(scores).mean())
        return entry.diverged / len(scores), missing, np.inf if np.isnan(mean) else mean

    @cached_property
    def chosen(self) -> dict[str, Entry]:
        """Each method's first setting by `rank`. It is the best only if no run of it diverged."""
        return {name: min(entries, key=self.rank) for name, entries in self.methods.items()}

    @property
    def reported(self) -> dict[str, Entry]:
        """Each method's chosen setting, on fresh seeds if it has been rerun."""
        return self.chosen | self.fresh

    def was_tuned(self, method: str) -> bool:
        return len(self.methods[method]) > 1 and not self.chosen[method].diverged

    def cautions(self, method: str) -> list[str]:
        """Reasons to doubt that the method's best setting is a good one."""
        best, found = self.chosen[method], []
        step_sizes = sorted({entry.params.get("optim.lr", 0) for entry in self.methods[method]})
        if len(step_sizes) > 1 and "optim.lr" in best.config["given"]:
            edges = {step_sizes[0]: "smallest", step_sizes[-1]: "largest"}
            if edge := edges.get(best.params["optim.lr"]):
                found.append(f"its step size is the {edge} tried, at the grid's edge")
        result, index = best.sources[0]
        if result.summary["settings"][index].get("theory", {}).get("stable") is False:
            found.append("it is forecast unstable")
        if method in self.fresh and self.fresh[method].diverged and not best.diverged:
            found.append("it diverged on a fresh seed, so it is too close to unstable to rely on")
        return found

    def differences(self) -> Iterator[Difference]:
        for (first, a), (second, b) in combinations(self.reported.items(), 2):
            seeds, i, j = np.intersect1d(a.seeds, b.seeds, return_indices=True)
            with np.errstate(invalid="ignore"):
                interval = Interval.of(self.metric, self.scores(a)[i] - self.scores(b)[j])
            better = first if self.sign * interval.mean < 0 else second
            sound = not (self.chosen[better].diverged or self.reported[better].diverged)
            clear = self.sign and abs(interval.mean) > interval.half
            yield Difference(
                first, second, interval, len(seeds), better if sound and clear else None
            )


def full_name(problem: str, method: str) -> str:
    return f"{problem}, {method}" if problem else method


def _each_setting_apart(methods: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    return {
        f"{name} {label(entry.params)}".strip(): [replace(entry, params={})]
        for name, entries in methods.items()
        for entry in entries
    }


def _shared_metric(folders: list[Result]) -> str:
    """The metric of the highest priority that has a value in every folder."""

    def has(result: Result, name: str) -> bool:
        averages = [entry["average"].get(name) for entry in result.summary["settings"]]
        never_ended = name == "episode_return" and not any(
            x and x["mean"] is not None for x in averages
        )
        return bool(averages[0]) and not never_ended

    about = folders[0].summary["metrics"]
    for name in sorted(about, key=lambda name: -about[name]["priority"]):
        if all(has(result, name) for result in folders):
            return name
    raise InputError("These folders have no metric in common.")
