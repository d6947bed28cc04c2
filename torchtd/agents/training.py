"""A source and a learner, joined into the program of one run."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from torchtd.agents.rollout import RolloutLearner
from torchtd.agents.scenes import Assemble, learning_scenes, training_scenes
from torchtd.agents.source import Moment
from torchtd.engine import Program
from torchtd.trees import Tree


def start(assemble: Assemble, weights: Tree, now: Moment, count_episodes: bool) -> Tree:
    """A run's first state.

    The noise in `now` should be that of step −1, so that no real step uses the same random numbers.
    """
    now = now._replace(step=torch.zeros_like(now.step))
    source, learner = assemble(now.context["hyper"], now.step)
    values = partial(learner.values, {"weights": weights}, now)
    state: Tree = {"step": now.step, "source": source.start(now, values)}
    example = source.step(state["source"], now, values)[0]
    state["learner"] = learner.start(weights, example)
    if isinstance(learner, RolloutLearner):
        state["updates"] = now.step
    return state | ({"episodes": now.step} if count_episodes else {})


def program(assemble: Assemble, draws: dict[str, int], by_episodes: bool) -> Program:
    """The program of one run: each step gets experience from the source, and updates the learner.

    With `by_episodes`, a run stands still once it has finished `context["until"]` episodes.
    """

    def step(state: Tree, context: Tree, noise: dict[str, Tensor]) -> Tree:
        now = Moment(state["step"], context, noise)
        source, learner = assemble(context["hyper"], now.step)
        values = partial(learner.values, state["learner"], now)
        batch, ended, experience = source.step(state["source"], now, values)
        learned = learner.update(state["learner"], batch, ended, now)
        new = state | {"source": experience, "learner": learned}
        if "episodes" in state:
            new["episodes"] = state["episodes"] + (ended.sum().int() if ended.dim() else ended)
        return new

    def running(state: Tree, context: Tree) -> Tensor:
        unfinished: Tensor = state["episodes"] < context["until"]
        return unfinished

    plain = Program(step, draws, running if by_episodes else None)
    return replace(plain, scenes=partial(training_scenes, assemble, plain))


def learning(assemble: Assemble, rollout: int) -> Program:
    """The updates that follow each rollout. They use the step size of the rollout's first step."""

    def step(state: Tree, context: Tree, noise: dict[str, Tensor]) -> Tree:
        learner = assemble(context["hyper"], state["step"] - rollout)[1]
        assert isinstance(learner, RolloutLearner)
        now = Moment(state["updates"], context, noise)
        return state | {"learner": learner.learn(state["learner"], now)}

    return Program(step, {}, scenes=learning_scenes, clock="updates")
