"""An agent's values: against the true ones, and over a plane of states."""

from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from torchtd.arrays import Array
from torchtd.building.trained import Agent
from torchtd.config.schema import Setting
from torchtd.envs.maze import MOVES, MazeMDP
from torchtd.errors import InputError
from torchtd.exact import optimal_action_values
from torchtd.meters.value_error import make_test_set
from torchtd.palette import COLOURS
from torchtd.pictures.panels import panels

_POINTS_A_SIDE, _MOST_STATES, _MOST_ARROWS = 60, 2000, 900


def against_true(agent: Agent, setting: Setting) -> Figure:
    """Plot learned against true values, with a point for each state.

    In control it compares the greedy values with the optimal ones.
    """
    problem = agent.problem
    if problem.mdp:
        true = problem.chain.values if problem.chain else optimal_action_values(problem.mdp).max(1)
        states = np.arange(0, len(true), len(true) // _MOST_STATES + 1)
        obs, true = torch.from_numpy(states[:, None]), true[states]
    elif problem.control:
        raise InputError("The true values of a control task are not known without its model.")
    elif isinstance(test := make_test_set(setting), str):
        raise InputError(f"The true values are not known, as {test}.")
    else:
        obs, true = test.obs, test.returns.mean(1).numpy()
    figure, (axes,) = panels(1, height=4.4)
    axes.scatter(
        true, outputs(agent, obs).max(1), 30 if len(true) < 100 else 6, COLOURS[0], alpha=0.7
    )
    axes.axline((true[0], true[0]), slope=1, color="0.5", linewidth=0.8, label="no error")
    axes.legend(frameon=False)
    truth = "optimal value" if problem.control else "true value" if problem.mdp else "mean return"
    axes.set(xlabel=truth, ylabel="learned value", title="Learned against true values")
    return figure


def surface(agent: Agent) -> Figure:
    """The values over a two-dimensional task or a maze, and in control the greedy policy. Where no
    value is far above 0, the surface is the cost to go, as in figure 10.1 of Sutton & Barto."""
    problem = agent.problem
    if isinstance(problem.mdp, MazeMDP):
        return _of_a_maze(agent, problem.mdp)
    spaces = problem.spaces
    if spaces.low.shape != (2,) or not np.isfinite(spaces.high - spaces.low).all():
        raise InputError("A surface needs a maze, or observations of two bounded numbers.")
    sides = [
        np.linspace(*ends, _POINTS_A_SIDE) for ends in zip(spaces.low, spaces.high, strict=True)
    ]
    x, y = np.meshgrid(*(map(np.arange, spaces.sizes) if spaces.sizes else sides))
    q = outputs(agent, torch.from_numpy(np.stack([x.ravel(), y.ravel()], 1))).reshape(*x.shape, -1)
    v = np.ma.masked_invalid(q.max(2))
    names = getattr(problem.task, "coordinates", None) or ("observation 0", "observation 1")
    figure, axes = panels(3 if problem.control else 2, 4.4, 3.9)
    axes[0].remove()
    axes[0] = figure.add_subplot(1, len(axes), 1, projection="3d")
    costs = v.count() and v.max() < 0.1 * -v.min()
    axes[0].plot_surface(
        x, y, -v if costs else v, cmap="viridis_r" if costs else "viridis", rasterized=True
    )
    axes[0].set_box_aspect(None, zoom=0.85)
    axes[0].locator_params(nbins=3)
    axes[0].set_title("Cost to go" if costs else "Value")
    figure.colorbar(axes[1].pcolormesh(x, y, v, rasterized=True), ax=axes[1])
    axes[1].set_title("Value")
    if problem.control:
        _greedy_actions(figure, axes[2], x, y, q)
    for each in axes:
        each.set(xlabel=names[0], ylabel=names[1])
    return figure


def outputs(agent: Agent, obs: torch.Tensor) -> Array:
    """The agent's values at these observations, `[states, outputs]`."""
    with torch.no_grad():
        return agent(obs).reshape(len(obs), -1).double().numpy(force=True)


def _greedy_actions(figure: Figure, axes: Any, x: Array, y: Array, q: Array) -> None:
    """States in which all the actions tie are left blank."""
    count = q.shape[2]
    colours = ListedColormap(COLOURS[:count]) if count <= len(COLOURS) else colormaps["turbo"]
    greedy = np.ma.masked_where(~(np.ptp(q, 2) > 0), q.argmax(2))
    mesh = axes.pcolormesh(x, y, greedy, cmap=colours, vmin=-0.5, vmax=count - 0.5, rasterized=True)
    figure.colorbar(mesh, ax=axes, ticks=range(count))
    axes.set_title("Greedy action")


def _of_a_maze(agent: Agent, mdp: MazeMDP) -> Figure:
    cells, rows = mdp.maze.states(), mdp.maze.rows
    q = outputs(agent, torch.arange(len(cells))[:, None])
    v = np.full((len(rows), len(rows[0])), np.nan)
    v[tuple(np.transpose(cells))] = q.max(1)
    figure, (axes,) = panels(1, height=4.4)
    figure.colorbar(axes.imshow(v), ax=axes)
    axes.set(title="Value", xticks=[], yticks=[])
    if v.size > _MOST_ARROWS:
        return figure
    for (i, j), cell in np.ndenumerate([[*row] for row in rows]):
        if cell != ".":
            axes.text(j - 0.42, i - 0.42, cell, va="top", color=COLOURS[4], weight="bold")
    if agent.problem.control:
        down, right = np.array([*MOVES.values()])[q.argmax(1)].T * (np.ptp(q, 1) > 0)
        y, x = np.transpose(cells)
        axes.quiver(
            x,
            y,
            right,
            down,
            angles="xy",
            scale_units="xy",
            scale=2,
            pivot="middle",
            facecolor="white",
            edgecolor="black",
            linewidth=0.5,
        )
        axes.set_title("Value and greedy action")
    return figure
