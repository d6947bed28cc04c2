"""Many methods on many problems, as shaded tables."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from torchtd.config.schema import typed
from torchtd.errors import InputError
from torchtd.meters.value_error import make_test_set
from torchtd.pictures.panels import panels
from torchtd.studies import plots
from torchtd.studies.comparison import Comparison, Entry
from torchtd.studies.reproduction import Drawing

type Cell = Callable[[Comparison, str], tuple[float, str]]
"""From a problem and a method to a cell's shade, where darker is worse, and its text."""


def cures(comparisons: list[Comparison]) -> Drawing:
    """Draw three tables: the runs that diverge, the final error, and the step sizes that work.

    A step size works if none of its runs diverge, and their mean final error is under half of the
    first method's error at the start.
    """

    def diverged(c: Comparison, method: str) -> tuple[float, str]:
        entries = c.methods[method]
        share = sum(e.diverged for e in entries) / sum(len(e.seeds) for e in entries)
        return share, f"{share:.1%}"

    def failing(c: Comparison, method: str) -> tuple[float, str]:
        limit = _first_error(c) / 2
        works = [not e.diverged and c.interval(e).mean < limit for e in c.methods[method]]
        return 1 - sum(map(bool, works)) / len(works), f"{sum(works)} of {len(works)}"

    figure, axes = panels(3, 5.2, 6.2)
    _table(axes[0], comparisons, diverged, Normalize(0, 1), "Runs that diverge, at any step size")
    errors = _errors({c: _first_error(c) for c in comparisons})
    _table(axes[1], comparisons, errors, LogNorm(0.02, 2), "Final RMSVE, at the best step size")
    _table(axes[2], comparisons, failing, Normalize(0, 1), "Step sizes that work")
    for each in axes[1:]:
        each.set_yticks([])
    values = {}
    for method in _methods(comparisons):
        own = [c for c in comparisons if method in c.methods]
        for name, shares in {
            "runs that diverge": [diverged(c, method)[0] for c in own],
            "step sizes that work": [1 - failing(c, method)[0] for c in own],
        }.items():
            values[f"{method}: share of {name}"] = float(np.mean(shares))
    return figure, values


def deep_prediction(comparisons: list[Comparison]) -> Drawing:
    """Draw a table of final errors, shaded by their ratio to the spread of the true values.

    The spread is the true values' standard deviation, which is the error of the best constant.
    """
    spreads = {}
    for c in comparisons:
        test = make_test_set(typed(_first_entry(c).config))
        if isinstance(test, str):
            raise InputError(f"{c.problem} has no true values, as {test}.")
        spreads[c] = test.spread()
    figure, (axes,) = panels(1, 12, 6.4)
    _table(
        axes, comparisons, _errors(spreads), LogNorm(0.1, 3), "Final RMSVE, at the best step size"
    )
    labels = [f"{c.problem}, spread {x:.1f}".replace(", ", "\n") for c, x in spreads.items()]
    axes.set_xticklabels(map(plots.plain, labels), rotation=0, ha="center")
    return figure, {f"{c.problem}: spread of the true values": x for c, x in spreads.items()}


def _first_entry(c: Comparison) -> Entry:
    return next(iter(c.chosen.values()))


def _first_error(c: Comparison) -> float:
    return float(_first_entry(c).curves(c.metric)[:, 0].mean())


def _errors(sizes: dict[Comparison, float]) -> Cell:
    def cell(c: Comparison, method: str) -> tuple[float, str]:
        entry = c.reported[method]
        if entry.diverged:
            return np.finfo(
                np.float32
            ).max.item(), f"{entry.diverged} of {len(entry.seeds)}\ndiverge"
        mean, half = map(float, c.interval(entry))
        return max(mean / sizes[c], 1e-30), f"{mean:.3g}\n± {half:.2g}"

    return cell


def _methods(comparisons: list[Comparison]) -> list[str]:
    return list({method: None for c in comparisons for method in c.methods})


def _table(
    axes: Axes, comparisons: list[Comparison], cell: Cell, scale: Normalize, title: str
) -> None:
    methods = _methods(comparisons)
    shades = np.full((len(methods), len(comparisons)), np.nan)
    for column, c in enumerate(comparisons):
        for method in c.methods:
            row = methods.index(method)
            shades[row, column], text = cell(c, method)
            colour = "white" if scale(shades[row, column]) > 0.6 else "black"
            axes.text(column, row, text, color=colour, fontsize=8, ha="center", va="center")
    axes.imshow(shades, cmap="Blues", norm=scale, aspect="auto")
    problems = [plots.plain(c.problem) for c in comparisons]
    axes.set_xticks(range(len(problems)), problems, fontsize=8, rotation=30, ha="right")
    axes.set_yticks(range(len(methods)), map(plots.plain, methods), fontsize=9)
    axes.set_title(title)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
