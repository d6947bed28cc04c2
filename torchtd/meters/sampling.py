"""Keeps a sample of a batch's recent steps, for the diagnostics. Training never reads it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchtd.agents.worlds import External
from torchtd.config.schema import Setting
from torchtd.engine import Runs
from torchtd.trees import Tree, leaves, tree_map

_ROWS, _ROWS_OF_A_NETWORK, _STRIDE_IN_EPISODES = 16, 32, 5


class Sampler:
    """Saves some evenly spaced steps, so that the diagnostics can take them again.

    A *window* is the stretch from one diagnosis to the next, and only the present window's steps
    are kept. What is saved of a step is the state before it, and what Gymnasium reported.

    Attributes:
        rows: the positions of the runs that are diagnosed.
        samples: a tree for each step that has been kept, with those runs along its first axis.
    """

    def __init__(self, setting: Setting, runs: Runs, seeds: list[int], deep: bool) -> None:
        """`seeds` holds the seed of each run."""
        self.setting, self.runs, self.every = setting, runs, setting.diagnostics.every
        self.rows = [i for i, x in enumerate(seeds) if x < setting.seed + setting.diagnostics.seeds]
        self.read = runs.reader(self.rows)
        wanted = _ROWS_OF_A_NETWORK if deep else _ROWS
        self.count = 1 if setting.expected else max(wanted // setting.num_envs, 1)
        self.samples: list[Tree] = []
        self.window, self.taken = 0, 0

    def is_due(self, point: int, previous: int) -> bool:
        """Whether a window ends between two evaluation points."""
        return point // self.every > previous // self.every

    def advance(self, steps: int, previous: int, point: int, train: Callable[[int], None]) -> None:
        """Have `train` take `steps` steps, and save those that are due to be sampled.

        The steps lie between the evaluation points `previous` and `point`.
        """
        window, stride = (
            previous // self.every,
            max(self.every // self.setting.num_envs // self.count, 1),
        )
        if self.setting.episodes:  # Runs wait for each other at each point, so they start together.
            window, stride = previous, _STRIDE_IN_EPISODES
        if window != self.window:
            self.samples, self.window, self.taken = [], window, 0
        idle = self.setting.episodes not in (None, point) and not self.is_due(point, previous)
        if idle or not self.rows:
            train(steps)
            return
        while steps:
            ahead = stride * len(self.samples) - self.taken
            if ahead or len(self.samples) == self.count:
                taking = steps if len(self.samples) == self.count else min(ahead, steps)
                train(taking)
            else:
                self.take(train)
                taking = 1
            steps, self.taken = steps - taking, self.taken + taking

    def snapshot(self) -> dict[str, Any]:
        return {"samples": self.samples, "window": self.window, "taken": self.taken}

    def restore(self, saved: dict[str, Any]) -> None:
        self.samples = [tree_map(lambda x: x.to(self.setting.device), x) for x in saved["samples"]]
        self.window, self.taken = saved["window"], saved["taken"]

    def take(self, train: Callable[[int], None]) -> None:
        """Have `train` take one step, and save it as a sample."""
        runs, read = self.runs, partial(self.read, "state")
        sample = {"step": read("step"), "source": read("source"), "carried": {}}
        if runs.has("state", "learner", "carried", "follow_on"):
            sample["carried"]["follow_on"] = read("learner", "carried", "follow_on")
        traces = "learner", "carried", "traces", "value", "z"
        if runs.has("state", *traces) and not runs.has("state", "learner", "lazy"):
            sample["trace_norm"] = _norm(read(*traces))
        train(1)
        sample["reports"] = {
            x: self.read("context", x) for x in External.reports if runs.has("context", x)
        }
        sample["moved"] = read("step") > sample["step"]  # A run may be waiting for others.
        self.samples.append(sample)


def _norm(traces: Tree) -> Tensor:
    """The norm of the eligibility trace, averaged over each run's environments."""
    squares = [z.square().reshape(*z.shape[:2], -1).sum(2) for z in leaves(traces)]
    return torch.stack(squares).sum(0).sqrt().mean(1)
