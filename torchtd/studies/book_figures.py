"""The figures of Sutton & Barto that are more than learning curves, from their studies' runs."""

import numpy as np
import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from torchtd import exact
from torchtd.building.trained import load
from torchtd.palette import COLOURS
from torchtd.pictures.panels import panels
from torchtd.studies import plots
from torchtd.studies.comparison import Comparison, Entry
from torchtd.studies.reproduction import Drawing


def _outputs(entry: Entry, observations: torch.Tensor) -> exact.mdp.Array:
    """The first run's values."""
    result, position = entry.sources[0]
    return load(result.path, position)(observations).numpy(force=True)


def blackjack(comparisons: list[Comparison]) -> Drawing:
    """Figure 5.3: the mean square error of each kind of importance sampling, by episodes."""
    (c,), (figure, (axes,)) = comparisons, panels(1)
    values: dict[str, float] = {}
    for i, (method, entry) in enumerate(c.reported.items()):
        squared = (entry.curves("rmsve") ** 2).mean(0)
        axes.plot(entry.step[1:], squared[1:], label=method, **plots.style(i))
        values |= {f"{method}, RMS error at first": squared[1] ** 0.5}
        values |= {f"{method}, RMS error at last": squared[-1] ** 0.5}
    axes.set(xscale="log", xlabel="episodes", ylabel="mean square error", ylim=(0, None))
    plots.legend(figure)
    return figure, {name: float(x) for name, x in values.items()}


def infinite_variance(comparisons: list[Comparison]) -> Drawing:
    """Figure 5.4: each run's estimate of a value that is 1, by episodes."""
    (c,), (figure, (axes,)) = comparisons, panels(1, width=6.5)
    values: dict[str, float] = {}
    for i, (method, entry) in enumerate(c.reported.items()):
        estimates = entry.curves("w1")
        look = {"color": COLOURS[i], "linewidth": 0.7, "zorder": 3 - i}
        axes.plot(entry.step[1:], estimates[:, 1:].T, **look)[0].set_label(method)
        values[f"{method}, largest error at last"] = float(abs(estimates[:, -1] - 1).max())
    axes.set(xscale="log", ylim=(0, 3), xlabel="episodes", ylabel="each run's estimate of v = 1")
    plots.legend(figure)
    return figure, values


def cost_to_go(comparisons: list[Comparison]) -> Drawing:
    """Figure 10.1: the learned cost to go over Mountain Car's states."""
    position, speed = np.meshgrid(np.linspace(-1.2, 0.5, 60), np.linspace(-0.07, 0.07, 60))
    states = torch.tensor(np.stack([position.ravel(), speed.ravel()], 1))
    figure, values = Figure(figsize=(11, 6.4), layout="constrained"), {}
    for i, c in enumerate(comparisons):
        (entry,) = c.reported.values()
        cost = -_outputs(entry, states).max(1).reshape(position.shape)
        axes = figure.add_subplot(2, 3, i + 1, projection="3d")
        axes.plot_surface(
            position, speed, cost, cmap="viridis", rcount=60, ccount=60, rasterized=True
        )
        axes.set(title=c.problem, xlabel="position", ylabel="velocity", zlabel="cost to go")
        axes.set(xticks=[-1.2, 0.5], yticks=[-0.07, 0.07])
        axes.set_box_aspect(None, zoom=0.88)
        values[f"{c.problem}, highest cost"] = float(cost.max())
    return figure, values


def late_episodes(comparisons: list[Comparison]) -> Drawing:
    """Figures 10.2 and 10.3: learning curves, and their means over the last 20 episodes."""
    (c,), figure = comparisons, plots.learning_curves(comparisons)
    axes, ticks = figure.axes[0], [100, 200, 400, 1000]
    axes.set(yscale="log", ylim=(100, 1000), yticks=ticks, yticklabels=ticks)
    axes.minorticks_off()
    late = {m: float(entry.curves(c.metric)[:, -20:].mean()) for m, entry in c.reported.items()}
    return figure, {f"{method}, last 20 episodes": steps for method, steps in late.items()}


def access_control(comparisons: list[Comparison]) -> Drawing:
    """Figure 10.5, with the optimal policy's threshold beside the learned policy."""
    (entry,) = comparisons[0].reported.values()
    mdp = load(entry.sources[0][0].path).problem.mdp
    assert mdp
    q = _outputs(entry, torch.arange(mdp.num_states)[:, None]).reshape(11, 4, 2)
    best = exact.optimal_action_values(mdp).reshape(q.shape)
    figure, (left, right) = panels(2, width=4.4)
    shades, pays = ["#f0f0f0", COLOURS[5]], [1, 2, 4, 8]
    left.imshow(
        q[1:].argmax(2).T,
        cmap=ListedColormap(shades),
        vmin=0,
        vmax=1,
        extent=(0.5, 10.5, 3.5, -0.5),
        aspect="auto",
    )
    free, rank = np.nonzero(best[1:].argmax(2))
    dots = left.scatter(free + 1, rank, 9, "black", label="optimal to accept")
    left.set(
        yticks=range(4), yticklabels=pays, xticks=range(1, 11), ylabel="priority", title="policy"
    )
    patches = [
        Patch(color=c, label=name) for c, name in zip(shades, ("reject", "accept"), strict=True)
    ]
    left.legend(
        handles=[*patches, dots],
        loc="upper center",
        bbox_to_anchor=(0.5, -0.18),
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    for i, pay in enumerate(pays):
        right.plot(q[:, i].max(1), label=f"priority {pay}", **plots.style(i))
    right.set(ylabel="differential value of the best action", title="values")
    right.legend(frameon=False, fontsize=9)
    for axes in (left, right):
        axes.set_xlabel("free servers")
    return figure, {
        "learned average reward": float(entry.curves("average_reward")[0, -1]),
        "exact gain of the greedy policy": float(entry.curves("gain")[0, -1]),
        "best possible gain": float(exact.gain(mdp, np.eye(2)[best.argmax(2).ravel()])),
    }


def baird_weights(comparisons: list[Comparison]) -> Drawing:
    """Figures 11.2, 11.5 and 11.6: one run's weights, with its errors where those stay in view."""
    figure, axes = panels(len(comparisons), width=4.2)
    values: dict[str, float] = {}
    for c, own in zip(comparisons, axes, strict=True):
        (entry,) = c.reported.values()
        curves = {name: entry.curves(name)[0] for name in entry.sources[0][0].metrics}
        for i in range(1, 7):
            own.plot(entry.step, curves[f"w{i}"], color="0.6", linewidth=0.8, label="w₁ … w₆")
        names = {"w7": "w₇", "w8": "w₈"}
        names |= {} if entry.diverged else {"rmsve": "RMSVE", "rmspbe": "RMSPBE"}
        for i, (name, label) in enumerate(names.items()):
            own.plot(entry.step, curves[name], label=label, **plots.style(i))
        sweeps = entry.config["updates"] == "expected"
        own.set(title=c.problem, xlabel="sweeps" if sweeps else "steps")
        for name in ("w1", "w7", "w8", "rmsve", "rmspbe") if sweeps else ():
            values[f"{c.problem}, final {name}"] = float(curves[name][-1])
    plots.legend(figure)
    return figure, values


def split_values(comparisons: list[Comparison]) -> Drawing:
    """Examples 11.2 and 11.3: the values that each method settles on, by weight."""
    figure, axes = panels(len(comparisons))
    values: dict[str, float] = {}
    states, truth = "ABC", [0.5, 1, 0]
    for c, own in zip(comparisons, axes, strict=True):
        width = 0.8 / len(c.reported)
        for i, (method, entry) in enumerate(c.reported.items()):
            learned = [float(entry.curves(f"w{k}")[:, -1].mean()) for k in (1, 2, 3)]
            middle = np.arange(3) - 0.4 + (i + 0.5) * width
            bars = own.bar(middle, np.round(learned, 9) + 0, width, color=COLOURS[i], label=method)
            own.bar_label(bars, [f"{abs(x):.2f}" for x in learned], fontsize=7, padding=2)
            values |= {
                f"{c.problem}, {method}, {s}": x for s, x in zip(states, learned, strict=True)
            }
        own.hlines(
            truth,
            np.arange(3) - 0.45,
            np.arange(3) + 0.45,
            "black",
            "--",
            linewidth=1,
            label="true (for A, the mean)",
        )
        own.set(
            title=c.problem,
            xticks=range(3),
            xticklabels=list(states),
            ylabel="value",
            ylim=(-0.03, 1.1),
        )
    plots.legend(figure)
    return figure, values
