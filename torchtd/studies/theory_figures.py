"""Figures that are computed from a model, with no training."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchtd.arrays import Array
from torchtd.envs.finite_control import access_control
from torchtd.exact import MDP, Analysis, Chain, gain
from torchtd.palette import COLOURS, MARKERS
from torchtd.pictures.panels import panels
from torchtd.studies import plots
from torchtd.studies.comparison import Comparison
from torchtd.studies.reproduction import Drawing

_SOLUTIONS = {
    "ve": "Πv_π, least VE",
    "pbe": "TD fixed point, PBE = 0",
    "be": "least BE",
    "tde": "least TDE",
}


def three_states() -> MDP:
    """A ring on which each step moves on with probability ½, and leaving the last state pays 1."""
    moves = 0.5 * np.eye(3) + 0.5 * np.roll(np.eye(3), 1, 1)
    rewards = np.zeros((3, 1, 3))
    rewards[2, 0, 0] = 1
    return MDP.from_arrays(moves[:, None], rewards, gamma=0.8).with_features(
        [[1, 0], [1, 1], [0, 2]]
    )


def geometry(comparisons: list[Comparison]) -> Drawing:
    """Figure 11.3 of Sutton & Barto, to scale. The axes are orthonormal under D, so lengths on
    the page are the root errors, and projections are vertical."""
    analysis = Analysis(three_states())
    x, root = analysis.mdp.features, np.sqrt(analysis.weighting)
    basis, triangle = np.linalg.qr(root[:, None] * x, "complete")
    basis *= np.sign([*np.diag(triangle), basis[:, 2] @ (root * analysis.values)])

    def at(values: Array) -> Array:
        return np.asarray((root * values) @ basis)

    weights = {name: analysis.minimizer(name) for name in _SOLUTIONS}
    start = np.array([1.0, 0.05])
    backup = analysis.rewards + analysis.transitions @ x @ start
    points = {
        "v_w": x @ start,
        "Bv_w": backup,
        "ΠBv_w": analysis.projection @ backup,
        "v_π": analysis.values,
    }
    figure = Figure(figsize=(10.5, 4.8), layout="constrained")
    space, plane = (
        figure.add_subplot(121, projection="3d", computed_zorder=False),
        figure.add_subplot(122),
    )

    on_page = np.array([at(v) for v in (*points.values(), *(x @ w for w in weights.values()))])
    low, high = on_page.min(0) - 0.15, on_page.max(0) + 0.15
    space.plot_surface(
        *np.meshgrid([low[0], high[0]], [low[1], high[1]]),
        np.zeros((2, 2)),
        color="0.9",
        clip_on=False,
        shade=False,
        alpha=0.6,
    )
    vectors = {
        "Bellman error": ("v_w", "Bv_w"),
        "projected Bellman error": ("v_w", "ΠBv_w"),
        "value error": ("v_w", "v_π"),
    }
    for i, (label, ends) in enumerate(vectors.items()):
        space.plot(
            *np.transpose([at(points[end]) for end in ends]),
            label=label,
            clip_on=False,
            **plots.style(i + 4),
        )
    for name, values in points.items():
        space.plot(*np.transpose([at(values), at(analysis.projection @ values)]), ":", color="0.4")
        space.plot(*at(values), ".", color="black")
        space.text(
            *at(values),
            f"  {_typeset(name)}",
            va="bottom" if "Π" not in name and name != "v_w" else "top",
        )
    space.set(
        title="Three states' values, above the plane of two features",
        xticks=[],
        yticks=[],
        zticks=[],
    )
    space.view_init(30, 15)
    for artist in (*space.collections, *space.lines):
        artist.set_in_layout(False)
    space.set_axis_off()
    space.set_box_aspect(high - low - 0.3 * np.eye(3)[2], zoom=1.45)

    grid = np.stack(np.meshgrid(*(np.linspace(-0.2, 1.1, 200),) * 2), -1)
    for i, (name, label) in enumerate(_SOLUTIONS.items()):
        look: dict[str, Any] = {"color": COLOURS[i], "marker": MARKERS[i], "linestyle": ""}
        space.plot(*at(x @ weights[name]), **look)
        plane.plot(*weights[name], label=_typeset(label), **look)
        excess = analysis.objective(name, grid) - analysis.objective(name, weights[name])
        plane.contour(
            *grid.transpose(2, 0, 1), excess, [0.002, 0.008], colors=COLOURS[i], linewidths=0.7
        )
    plane.plot(*start, ".", color="black")
    plane.annotate("  w", (start[0], start[1]))
    plane.set(
        title="Each objective's contours and minimum", xlabel="w₁", ylabel="w₂", aspect="equal"
    )
    plots.legend(figure)
    errors = {
        f"RMSVE at the least {n.upper()}": analysis.objective("ve", w) for n, w in weights.items()
    }
    errors["RMSPBE at the TD fixed point"] = analysis.objective("pbe", analysis.td_fixed_point())
    return figure, {name: round(float(error) ** 0.5, 10) for name, error in errors.items()}


def _typeset(text: str) -> str:
    return text.replace("v_w", "$v_w$").replace("v_π", r"$v_\pi$")


def discounting(comparisons: list[Comparison]) -> Drawing:
    """Section 10.4 of Sutton & Barto: averaged over the states that a policy visits, its
    discounted value is its average reward over 1 − γ. So γ cannot change a ranking of policies."""
    accepts = (
        np.random.default_rng(0).random((30, 11, 4)) ** np.geomspace(0.1, 3, 30)[:, None, None]
    )
    policies = np.stack([1 - accepts, accepts], -1).reshape(30, 44, 2)
    rewards = gain(access_control(), policies)
    figure, (axes,) = panels(1)
    values: dict[str, float] = {}
    for i, gamma in enumerate((0.5, 0.9, 0.99)):
        chains = [Chain(replace(access_control(gamma), behavior=pi, target=pi)) for pi in policies]
        discounted = np.array([chain.stationary @ chain.values for chain in chains])
        axes.plot(
            rewards, discounted, MARKERS[i], color=COLOURS[i], markersize=4, label=f"γ = {gamma}"
        )
        axes.plot(
            np.sort(rewards),
            np.sort(rewards) / (1 - gamma),
            color="0.5",
            linewidth=0.7,
            zorder=1,
            label="r(π) / (1 − γ)",
        )
        ratios = discounted / rewards
        values |= {
            f"γ = {gamma}, {name} ratio": float(f(ratios))
            for name, f in (("least", min), ("greatest", max))
        }
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="average reward r(π) of 30 random policies",
        ylabel="mean discounted value",
    )
    axes.set_title("access control")
    plots.legend(figure)
    return figure, values
