"""An animation of a trained agent's episode."""

import base64
import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageColor, ImageDraw

from torchtd.arrays import Array
from torchtd.building.trained import Agent
from torchtd.envs.global_generators import OwnGenerators
from torchtd.envs.maze import MazeMDP
from torchtd.envs.placed import Placed
from torchtd.envs.task import FiniteTask
from torchtd.errors import InputError, headline
from torchtd.palette import COLOURS

_SIDE, _CAPTION, _MOST_FRAMES = 240, 16, 200
_RGB = np.array([ImageColor.getrgb(x) for x in COLOURS], np.uint8)

type Steps = Iterator[tuple[Image.Image, float]]
"""The picture of each state, with the reward that led to it."""


@dataclass(frozen=True)
class Animation:
    """An agent's episode as an animated GIF, which a notebook displays.

    Attributes:
        gif: the bytes of a GIF file.
        total: the undiscounted return of the steps that were played.
    """

    gif: bytes
    total: float

    def save(self, file: str | Path) -> None:
        """Write the GIF to `file`."""
        Path(file).write_bytes(self.gif)

    def __repr__(self) -> str:
        return f"Animation(total={self.total:g})"

    def _repr_html_(self) -> str:
        return f'<img src="data:image/gif;base64,{base64.b64encode(self.gif).decode()}">'


def animate(agent: Agent, seed: int = 0, steps: int = 500) -> Animation:
    """One greedy episode, or its first `steps` steps. A long one skips frames."""
    if not agent.problem.control:
        raise InputError("This run learned state values, so it has no policy to show.")
    steps = min(steps, agent.problem.time_limit or steps)
    play = _in_gymnasium if agent.problem.gym else _in_a_task
    frames, total = [], 0.0
    with OwnGenerators(seed), closing(play(agent, seed)) as episode:  # type: ignore[type-var]
        for step, (picture, reward) in enumerate(islice(episode, steps + 1)):
            total += reward
            picture.thumbnail((2 * _SIDE, 2 * _SIDE))
            frames.append(
                frame := Image.new("RGB", (picture.width, picture.height + _CAPTION), "white")
            )
            frame.paste(picture, (0, _CAPTION))
            ImageDraw.Draw(frame).text((3, 2), f"step {step}   return {total:.4g}", "black")
    shown = [*frames[: -1 : len(frames) // _MOST_FRAMES + 1], frames[-1]]
    pause = min(max(4000 // len(shown), 50), 400)
    file, durations = io.BytesIO(), [pause] * (len(shown) - 1) + [1500]
    shown[0].save(file, "GIF", save_all=True, append_images=shown[1:], duration=durations, loop=0)
    return Animation(file.getvalue(), total)


def _in_gymnasium(agent: Agent, seed: int) -> Steps:
    try:
        env = agent.environment(render_mode="rgb_array")
    except Exception as error:  # An environment may raise anything.
        raise InputError(f"The environment cannot draw itself: {headline(error)}") from error
    from torchtd.envs.gym_spaces import mask_reader  # Importing Gymnasium takes a while.

    with closing(env):
        mask_of = mask_reader(env)
        (obs, info), reward, ended = env.reset(seed=seed), 0.0, False
        while True:
            try:
                yield Image.fromarray(np.asarray(env.render(), np.uint8)), float(np.sum(reward))
            except Exception as error:
                raise InputError(
                    f"The environment cannot draw itself: {headline(error)}"
                ) from error
            if ended:
                return
            action = agent.act(obs, mask_of(obs, info) if agent.masks else None)
            obs, reward, *ends, info = env.step(action)
            ended = any(ends)


def _in_a_task(agent: Agent, seed: int) -> Steps:
    problem, like = agent.problem, next(agent.parameters())
    task: Any = FiniteTask(problem.mdp, like) if problem.mdp else Placed(problem.task, like)  # type: ignore[arg-type]
    state, reward, ended = task.reset(torch.rand(task.reset_draws).to(like)), 0.0, False
    while True:
        obs = task.observe(state).numpy(force=True)
        yield _picture(agent, obs), float(reward)
        if ended:
            return
        draws = torch.rand(task.step_draws).to(like)
        state, reward, ended = task.step(state, torch.tensor(agent.act(obs)), draws)


def _picture(agent: Agent, obs: Array) -> Image.Image:
    """A task's own sketch, the cells of a maze or an image, or else a bar for each number."""
    problem = agent.problem
    if isinstance(problem.mdp, MazeMDP):
        maze = problem.mdp.maze
        cells = np.array([[*row] for row in maze.rows])
        obs, place = np.stack([cells == x for x in "AVE"], 2), maze.states()[int(obs[0])]
        obs[..., 0], obs[place] = False, (True, False, False)
    if obs.ndim == 3:
        pixels = np.where(obs.any(2)[..., None], _RGB[obs.argmax(2) % len(_RGB)], 235)
        pixels = obs if obs.shape[2] == 3 and obs.max() > 1 else pixels
        size = _SIDE, max(_SIDE * len(obs) // obs.shape[1], 1)
        return Image.fromarray(pixels.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
    lines = problem.task.sketch(obs) if problem.task else []
    if not lines:
        low, high = (x.ravel().clip(-1e6, 1e6) for x in (problem.spaces.low, problem.spaces.high))
        shares = ((obs.ravel() - low) / np.where(high > low, high - low, 1)).clip(0, 1)
        lines = [
            [(0, 1 - (i + 1) / (len(shares) + 1)), (x, 1 - (i + 1) / (len(shares) + 1))]
            for i, x in enumerate(shares)
        ]
    picture = Image.new("RGB", (_SIDE, _SIDE), "white")
    for i, line in enumerate(lines):
        points = [(_SIDE * x, _SIDE * (1 - y)) for x, y in line]
        draw, colour = ImageDraw.Draw(picture), COLOURS[i % len(COLOURS)]
        draw.line(points, colour, 4, "curve") if points[1:] else draw.circle(points[0], 7, colour)
    return picture
