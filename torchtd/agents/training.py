"""A source and a learner, joined into the program of one run."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from torchtd.agents.scenes import Assemble, training_scenes
from torchtd.agents.source import Moment
from torchtd.engine import Program
from torchtd.trees import Tree


def start(assemble: Assemble, weights: Tree, now: Moment, count_episodes: bool) -> Tree:
    """A run's first state. `now` should have a step of −1, so that its draws are used once."""
    now = now._replace(step=torch.zeros_like(now.step))
    source, learner = assemble(now.given["hyper"], now.step)
    values = partial(learner.values, {"weights": weights}, now)
    state: Tree = {"step": now.step, "source": source.start(now, values)}
    example = source.step(state["source"], now, values)[0]
    state["learner"] = learner.start(weights, example)
    return state | ({"episodes": now.step} if count_episodes else {})


def program(assemble: Assemble, draws: dict[str, int], by_episodes: bool) -> Program:
    """With `by_episodes`, each run waits once it has finished `given["until"]` episodes."""

    def step(state: Tree, given: Tree, noise: dict[str, Tensor]) -> Tree:
        now = Moment(state["step"], given, noise)
        source, learner = assemble(given["hyper"], now.step)
        values = partial(learner.values, state["learner"], now)
        batch, ended, experience = source.step(state["source"], now, values)
        new = {"source": experience, "learner": learner.update(state["learner"], batch, ended, now)}
        if "episodes" in state:
            new["episodes"] = state["episodes"] + (ended.sum().int() if ended.dim() else ended)
        return new

    def running(state: Tree, given: Tree) -> Tensor:
        unfinished: Tensor = state["episodes"] < given["until"]
        return unfinished

    plain = Program(step, draws, running if by_episodes else None)
    return replace(plain, scenes=partial(training_scenes, assemble, plain))
