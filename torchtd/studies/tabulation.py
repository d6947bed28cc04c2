"""The tables of a report."""

import math

from torchtd.config.flat import label
from torchtd.studies.aggregates import Aggregate
from torchtd.studies.comparison import Comparison, Entry, Interval

type Table = list[list[str | float | None]]


def best(comparisons: list[Comparison]) -> Table:
    """A row for each method: its best setting, and that setting's score."""
    rows: Table = [
        ["problem", "method", "best setting", "score", "mean", "± 95%", "seeds", "diverged in grid"]
    ]
    for c in comparisons:
        for method, entries in c.methods.items():
            chosen, entry = c.chosen[method], c.reported[method]
            setting = label(chosen.params) or None
            if chosen.diverged and setting:
                setting = f"none (fewest diverge with {setting})"
            seeds = str(len(entry.seeds))
            if method in c.fresh:
                seeds += " fresh"
            if entry.diverged:
                seeds += f" ({entry.diverged} diverged)"
            counts = sum(e.diverged for e in entries), sum(len(e.seeds) for e in entries)
            figures = _figures(c.interval(entry))
            rows.append(
                [c.problem, method, setting, _score(c), *figures, seeds, "{} of {}".format(*counts)]
            )
    return rows


def settings(comparisons: list[Comparison]) -> Table:
    """A row for each setting, on the seeds that it was tuned on."""
    entries = [(c, m, e) for c in comparisons for m, own in c.methods.items() for e in own]
    keys = list({key: None for _, _, entry in entries for key in entry.params})

    def row(c: Comparison, method: str, e: Entry) -> list[str | float | None]:
        values = [e.config.get(key) for key in keys]
        return [
            c.problem,
            method,
            *values,
            _score(c),
            *_figures(c.interval(e)),
            len(e.seeds),
            e.diverged,
        ]

    heading: Table = [["problem", "method", *keys, "score", "mean", "± 95%", "seeds", "diverged"]]
    return heading + [row(*each) for each in entries]


def cautions(comparisons: list[Comparison]) -> list[str]:
    """A sentence for each method whose best setting is in doubt."""
    found = ((c.name(method), c.cautions(method)) for c in comparisons for method in c.methods)
    return [f"Note on {name}: {', and '.join(own)}." for name, own in found if own]


def differences(comparisons: list[Comparison]) -> Table:
    rows: Table = [
        ["problem", "first", "second", "first − second", "± 95%", "paired seeds", "better"]
    ]
    for c in comparisons:
        for d in c.differences():
            rows.append([c.problem, d.first, d.second, *_figures(d.interval), d.seeds, d.better])
    return rows


def _score(comparison: Comparison) -> str:
    return f"{comparison.score} {comparison.metric}"


def _figures(interval: Interval) -> list[float | None]:
    return [None if math.isnan(x) else float(x) for x in interval]


def across_problems(aggregates: list[Aggregate]) -> Table:
    rows: Table = [["score", "problems", "method", "interquartile mean", "95% from", "to"]]
    for each in aggregates:
        for method in each.methods:
            figures = map(float, each.interquartile_mean(method))
            rows.append([_score(each.comparisons[0]), len(each.comparisons), method, *figures])
    return rows


def scales(aggregates: list[Aggregate]) -> Table:
    rows: Table = [["problem", "score", "counts as 0", "counts as 1", "reference"]]
    for each in aggregates:
        rows += [[c.problem, _score(c), *each.scales[c.problem]] for c in each.comparisons]
    return rows
