"""Learning curves and step-size sensitivity, in a style fit for print."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from torchtd.arrays import Array
from torchtd.config.flat import label, title
from torchtd.palette import COLOURS, MARKERS
from torchtd.pictures.panels import panels
from torchtd.store.files import write_atomically
from torchtd.store.statistics import RATIOS_OF_TOTALS
from torchtd.studies.aggregates import Aggregate
from torchtd.studies.comparison import Comparison, Entry, Interval
from torchtd.studies.stored import Result

STEP_SIZE = "optim.lr"
_DASHES = ("-", "--", "-.", ":")
_MOST_POINTS, _MOST_CURVES = 2000, 12
_LARGEST = 1e30


def style(index: int) -> dict[str, Any]:
    """The look of a figure's line number `index`. Dashes vary as well as colour, for grey print."""
    dashes = _DASHES[(index + index // math.lcm(len(COLOURS), len(_DASHES))) % len(_DASHES)]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes, "linewidth": 1.4}


def plain(text: str) -> str:
    """Text that Matplotlib shows as it is, in a legend too."""
    return text.replace("$", r"\$").replace("_", "\u200b_", text.startswith("_"))


def legend(figure: Figure) -> None:
    """Add one legend for all the panels, below them."""
    lines: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        lines |= dict(zip(labels, handles, strict=True))
    if lines:
        room = int(figure.get_figwidth() / (0.075 * max(map(len, lines)) + 0.7))
        columns = math.ceil(len(lines) / math.ceil(len(lines) / max(room, 1)))
        figure.legend(
            [*lines.values()],
            [*lines],
            loc="outside lower center",
            ncols=columns,
            frameon=False,
            fontsize=9,
        )
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(lines) / columns))


def save(figure: Figure, stem: Path) -> None:
    """Save the figure as PNG, and as PDF with its fonts embedded as publishers ask."""
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        for kind in ("png", "pdf"):
            draw = partial(figure.savefig, format=kind, dpi=200)
            write_atomically(stem.with_suffix(f".{kind}"), draw)
            figure.set_layout_engine(None)  # Laying it out takes longer than drawing it.


def learning_curves(comparisons: list[Comparison]) -> Figure:
    """Each method's best setting: the mean over seeds, with its 95% band."""
    figure, axes = panels(len(comparisons))
    for c, own in zip(comparisons, axes, strict=True):
        sound, all_means = [], []
        for method, entry, look in _lines(comparisons, c):
            shown = np.unique(np.linspace(0, len(entry.step) - 1, _MOST_POINTS).round().astype(int))
            interval = Interval.of(c.metric, entry.curves(c.metric)[:, shown])
            all_means.append(interval.mean)
            if entry.diverged and c.sign > 0:  # Let the line leave by the top, and not just end.
                blown = np.nan_to_num(interval.mean, nan=np.inf).clip(max=_LARGEST / 2)
                interval = Interval(
                    blown if c.metric not in RATIOS_OF_TOTALS else interval.mean, np.nan * blown
                )
            _band(own, entry.step[shown], interval, method, look)
            sound += [] if entry.diverged else [interval.mean]
        _note_divergence(own, c)
        if c.sign > 0:
            _fit(
                own,
                np.concatenate(all_means),
                np.concatenate(sound or all_means),
                len(sound) < len(all_means),
            )
        own.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        own.xaxis.set_major_formatter(EngFormatter(sep=""))
        own.set(title=plain(c.problem), xlabel=c.unit, ylabel=plain(c.label))
    legend(figure)
    return figure


def each_setting(result: Result, metric: str | None) -> Figure:
    """The learning curves of one folder. Of a large grid, only the best settings are drawn."""
    entries = [Entry(params, [(result, i)]) for i, params in enumerate(result.settings)]
    problem, algo = (title(result.config, group) for group in ("env", "algo"))
    ranking = Comparison(problem, {algo: entries}, metric)
    shown = sorted(entries, key=ranking.rank)[:_MOST_CURVES]
    if len(shown) < len(entries):
        problem += f", {len(shown)} of {len(entries)} settings"
    methods = {label(x.params) or algo: [Entry({}, x.sources)] for x in entries if x in shown}
    return learning_curves([Comparison(problem, methods, ranking.metric)])


def sensitivity(comparisons: list[Comparison]) -> Figure | None:
    """The score at each step size, with the other keys at their best for it. A cross at the top
    marks a step size at which runs diverge."""
    with_step_sizes = [
        c for c in comparisons if any(STEP_SIZE in e.params for e in c.chosen.values())
    ]
    if not with_step_sizes:
        return None
    figure, axes = panels(len(with_step_sizes))
    for c, own in zip(with_step_sizes, axes, strict=True):
        means = []
        for rank, (method, _, look) in enumerate(_lines(comparisons, c)):
            by_size = defaultdict(list)
            for entry in c.methods[method]:
                by_size[entry.config[STEP_SIZE]].append(entry)
            sizes = np.array(sorted(by_size))
            entries = [min(by_size[size], key=c.rank) for size in sizes]
            diverged = np.array([entry.diverged > 0 for entry in entries])
            interval = Interval(
                *np.where(diverged, np.nan, np.transpose([*map(c.interval, entries)]))
            )
            marker = MARKERS[(rank + 3 * (rank // len(MARKERS))) % len(MARKERS)]
            _band(own, sizes, interval, method, look | {"marker": marker, "markersize": 3.5})
            top = np.full(diverged.sum(), 0.98 - 0.03 * rank)
            own.plot(
                sizes[diverged],
                top,
                "x",
                color=look["color"],
                markersize=4,
                transform=own.get_xaxis_transform(),
            )
            means.append(interval.mean)
        if c.sign > 0:
            _fit(own, np.concatenate(means), np.concatenate(means))
        own.set_xscale("log", base=2)
        own.set(title=plain(c.problem), xlabel="step size α", ylabel=f"{c.score} {plain(c.label)}")
    legend(figure)
    return figure


def profiles(aggregates: list[Aggregate]) -> Figure:
    """For each method, the share of its runs that beat each scaled score, with its 95% band."""
    figure, axes = panels(len(aggregates))
    order = list({method: None for each in aggregates for method in each.methods})
    for each, own in zip(aggregates, axes, strict=True):
        scores = np.concatenate([x for method in each.methods for x in each.scaled(method)])
        thresholds = np.linspace(np.clip(scores.min(), -1, 0), max(scores.max(), 1), 200)
        for method in each.methods:
            share, look = each.profile(method, thresholds), style(order.index(method))
            own.plot(thresholds, share.value, label=plain(method), **look)
            own.fill_between(
                thresholds, share.low, share.high, color=look["color"], alpha=0.18, linewidth=0
            )
        c = each.comparisons[0]
        title = f"{c.score} {plain(c.label)}, on {len(each.comparisons)} problems"
        own.set(title=title, xlabel="scaled score", ylabel="share of runs above it")
    legend(figure)
    return figure


def _lines(
    comparisons: list[Comparison], c: Comparison
) -> Iterator[tuple[str, Entry, dict[str, Any]]]:
    """Each method with its reported setting and its line style, which is the same in all panels."""
    order = list({method: None for each in comparisons for method in each.methods})
    for method, entry in c.reported.items():
        yield method, entry, style(order.index(method))


def _band(axes: Axes, x: Array, interval: Interval, name: str, look: dict[str, Any]) -> None:
    mean = np.where(abs(interval.mean) < _LARGEST, interval.mean, np.nan)
    half = np.where(interval.half < _LARGEST, interval.half, np.nan)
    axes.plot(x, mean, label=plain(name), **look)
    axes.fill_between(x, mean - half, mean + half, color=look["color"], alpha=0.18, linewidth=0)


def _note_divergence(axes: Axes, c: Comparison) -> None:
    lines = [
        f"{m}: {e.diverged} of {len(e.seeds)} diverged" for m, e in c.reported.items() if e.diverged
    ]
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
    note = axes.text(0.98, 0.98, plain("\n".join(lines)), transform=axes.transAxes, bbox=box)
    note.set(ha="right", va="top", fontsize=7, in_layout=False)


def _fit(axes: Axes, values: Array, sound: Array, diverged: bool = False) -> None:
    """Choose the scale and limits of an axis of errors. It is logarithmic if they span much.

    `sound` holds the values of the curves that did not diverge. The others may leave by the top, so
    that those stay readable.
    """
    values, sound = (x[abs(x) < _LARGEST] for x in (values, sound))
    if not len(sound):
        return
    low, high = values.min(), min(values.max(), 1e3 * sound.max())
    if low > 0 and (diverged or high > 20 * low):
        axes.set(
            yscale="log", ylim=(max(low, sound.max() * 1e-9) / 1.5, high * (4 if diverged else 1.5))
        )
    elif diverged:
        axes.set_ylim(low, high + 1)
