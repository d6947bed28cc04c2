"""The *scenes*: situations in which a compiled training loop is checked against the eager one.

A run's first steps would show little. Its weights may all be zero, replay has yet to start
learning, and no episode ends. Besides, the same code will later serve other hyperparameters. So the
scenes use hyperparameters and weights of their own, and seek out the steps that are rare.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter

import torch
from torch import Tensor

from torchtd.agents.learners import Learner
from torchtd.agents.source import Moment, Source
from torchtd.agents.trailing import CopyTarget
from torchtd.config.schema import trainer_keys
from torchtd.engine import Program
from torchtd.engine.stage import Stage
from torchtd.engine.streams import MAX_COUNTER
from torchtd.trees import Tree, leaves, tree_map

type Assemble = Callable[[Tree, Tensor], tuple[Source, Learner]]
"""Builds a run's source and learner from its hyperparameters and its step, which schedules read."""

_STEP_SIZE = "optim.lr"
_SCALES = {
    _STEP_SIZE: 0.05,
    "algo.rho_clip": 4,
    "algo.explore_steps": 1000,
    "optim.decay_steps": 1000,
}
"""Each of the trainer's hyperparameters is drawn from 0.3 to 0.7, and multiplied by its scale if it
has one here. That range suits any rate or probability, and ends replay's warm-up after the first
step."""
_LATE_STEP = 2**20
_SEARCHES = (16, 64, 256)
"""The lengths of the stretches of steps in which a reward and an episode's end are sought."""


def training_scenes(assemble: Assemble, program: Program, stage: Stage) -> Iterator[str]:
    """Set up each scene of a training step in turn, and yield a phrase that names it."""
    state, context, hyper = stage.state, stage.context, stage.context["hyper"]
    refresh = _randomise(stage)
    if "until" in context:
        context["until"].fill_(MAX_COUNTER)
    refresh()
    yield "at the first steps"
    refresh()
    _idle(stage, 32)
    yield "in mid-training"
    refresh()
    rewarded, ending = _find_rare_steps(assemble, program, stage)
    if rewarded:
        _put(rewarded, stage)
        yield "at a reward"
    if ending:
        _put(ending, stage)
        _report_end(stage, terminated=True)
        yield "at the end of an episode"
    if ending and "until" in context:
        _put(ending, stage)
        context["until"].copy_(state["episodes"] + 1)
        yield "at the end of the last episode"
        context["until"].fill_(MAX_COUNTER)
    # A late step, at which any time limit falls due, and any copy to a target network.
    refresh()
    _report_end(stage, terminated=False)
    if "time" in state["source"].get("world", {}):
        state["source"]["world"]["time"].fill_(MAX_COUNTER - 1)
    source, one = assemble(tree_map(itemgetter(0), hyper), state["step"][0])
    copies = [x.every for x in getattr(one, "phases", ()) if isinstance(x, CopyTarget)]
    period, num_envs = math.lcm(*copies), getattr(source, "count", 1)
    state["step"].fill_(math.ceil(max(_LATE_STEP // period, 1) * period / num_envs) - 1)
    yield "late in training"


def learning_scenes(stage: Stage) -> Iterator[str]:
    """The scenes of the updates that follow a rollout."""
    refresh, table = _randomise(stage), stage.state["learner"]["rollout"]
    table["reward"].copy_(stage.uniform(table["reward"], -1, 1))
    table["discount"].mul_(stage.uniform(table["discount"], 0, 1) > 0.2)
    refresh()
    yield "at the first updates"
    refresh()
    stage.state["updates"].fill_(_LATE_STEP - 1)
    yield "at later updates"


def _randomise(stage: Stage) -> Callable[[], None]:
    """Give the runs random hyperparameters. Returns a function that gives them random weights."""
    learner = stage.state["learner"]
    for name, x in stage.context["hyper"].items():
        if name in trainer_keys():
            x.copy_(_SCALES.get(name, 1) * stage.uniform(x, 0.3, 0.7))
        else:  # Only its part knows which values are valid, so it stays near the one that it has.
            x.copy_(torch.where(x == 0, 0.01, x) * stage.uniform(x, 0.8, 1))
    weights = tree_map(Tensor.clone, learner["weights"])

    def refresh() -> None:
        tree_map(lambda w, first: w.copy_(stage.shaken(first)), learner["weights"], weights)
        # Adam and its kin divide by their moments. Near zero, that would magnify rounding.
        for name, moment in learner.get("optimizer", {}).items():
            for x in leaves(moment) if name != "count" else ():
                x.copy_(stage.uniform(x, 1e-4, 2e-4))
        _invent_outcome(stage)

    return refresh


def _idle(stage: Stage, steps: int) -> None:
    """Take steps with a step size of 0. They fill the replay buffer and traces, but
    cannot diverge."""
    lr = stage.context["hyper"].get(_STEP_SIZE, torch.zeros(()))
    usual = lr.clone()
    lr.zero_()
    stage.advance(steps)
    lr.copy_(usual)


def _invent_outcome(stage: Stage) -> None:
    """Stand in for an `External` world, which takes no steps during the check."""
    if "outcome" in stage.context:
        outcome, observations = stage.context["outcome"], stage.context["observations"]
        outcome.zero_()
        outcome[..., 0] = stage.uniform(outcome[..., 0], -1, 1)
        # Discrete observations count from 0, so a smaller one is as valid.
        shrunk = observations * stage.uniform(observations, 0.4, 1)
        observations.copy_(shrunk if observations.is_floating_point() else shrunk.round())


def _report_end(stage: Stage, terminated: bool) -> None:
    """Have an `External` world report that its episode terminated, or else was truncated."""
    if "outcome" in stage.context:
        stage.context["outcome"][..., 1 if terminated else 2] = 1


def _find_rare_steps(assemble: Assemble, program: Program, stage: Stage) -> list[Tree | None]:
    """Search the first run's steps for a reward other than 0, and for the end of an episode.

    Returns, for each of the two, the run's step count and its source's state just before it. Either
    is None if the search does not find it.
    """
    path = {key: stage.state[key] for key in ("step", "source")}

    def present() -> Tree:
        return tree_map(lambda x: x[0].clone(), path)

    if "outcome" in stage.context:  # An external world's outcomes are invented, rewards and all.
        return [None, present()]
    learned = tree_map(itemgetter(0), stage.state["learner"])
    context = tree_map(itemgetter(0), stage.context)

    def events(before: Tree, noise: Tree) -> tuple[Tensor, Tensor]:
        now = Moment(before["step"], context, noise)
        source, learner = assemble(context["hyper"], now.step)
        batch, ended, _ = source.step(before["source"], now, partial(learner.values, learned, now))
        return batch.reward.any(), ended.any()

    found: list[Tree | None] = [None, None]
    for length in _SEARCHES:
        passed = []
        for _ in range(length):
            passed.append(present())
            _idle(stage, 1)
        stretch = tree_map(lambda *parts: torch.stack(parts), *passed)
        noise = program.noise(context["seed"], stretch["step"])
        for i, happens in enumerate(torch.func.vmap(events, (0, 1))(stretch, noise)):
            if happens.any():
                found[i] = passed[int(happens.nonzero()[0])]
        if all(found):
            break
    return found


def _put(first_run: Tree, stage: Stage) -> None:
    tree_map(lambda saved, x: x[0].copy_(saved), first_run, stage.state)
