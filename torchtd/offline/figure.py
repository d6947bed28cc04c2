"""The plot of the estimates against the number of episodes."""

import numpy as np
from matplotlib.figure import Figure

from torchtd.offline.evaluation import Evaluation
from torchtd.palette import COLOURS, MARKERS


def draw(evaluation: Evaluation) -> Figure:
    """On the left how the estimates settle, and on the right each with its interval."""
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3, 1])
    sizes, names = evaluation.curves["episodes"], list(evaluation.estimates)
    for i, (name, estimate) in enumerate(evaluation.estimates.items()):
        style = {"color": COLOURS[i], "marker": MARKERS[i], "markersize": 4}
        curve = np.array(evaluation.curves.get(name, [None] * len(sizes)), float)
        left.plot(sizes, curve, label=name.replace("_", " "), **style)
        if estimate.value is None:
            where = right.get_xaxis_transform()
            right.text(i, 0.5, "no support", rotation=90, ha="center", va="center", transform=where)
        else:
            right.plot(i, estimate.value, **style)
        if estimate.low is not None and estimate.high is not None:
            right.vlines(i, estimate.low, estimate.high, color=COLOURS[i])
    left.set(xscale="log", xlim=(0.8 * sizes[0], 1.25 * sizes[-1]))
    left.set(xlabel="episodes, in random order", ylabel="estimated value")
    left.legend(frameon=False, fontsize="small")
    right.set(xticks=[], xlim=(-0.7, len(names) - 0.3), xlabel="all episodes, 95% intervals")
    for axes in (left, right):
        axes.grid(axis="y", alpha=0.3)
    return figure
