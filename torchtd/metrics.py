"""The interface for metrics: numbers measured for each run at each evaluation point."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

if TYPE_CHECKING:
    from torchtd.building.problems import Problem

type Better = Literal["higher", "lower"] | None


@dataclass(frozen=True)
class Probe:
    """What a `Metric` is shown of one run at one evaluation point.

    Attributes:
        values: a function from a batch of raw observations to their learned values, which are
            `[B]`, or `[B, actions]` in control. A finite MDP's observation is `[state]`.
        weights: the value network's trained parameters, by name.
        problem: the problem being learned. It has `spaces` and `gamma`, and has `mdp` if it is a
            finite MDP, or `task` if it is a task.
        step: how far the run has trained, in steps or episodes.
    """

    values: Callable[[Tensor], Tensor]
    weights: dict[str, Tensor]
    problem: "Problem"
    step: int


class Metric:
    """A number measured for one run. It is stored under the class's name in snake case.

    Subclass it and define `__call__`. One object measures all the runs, so it must not keep
    anything between calls. The runs are measured together as one batch, unless `__call__` reads a
    tensor's value in Python, as `item()` does.
    """

    label: str | None = None
    """The text for a figure's axis. If left out, the metric's name is used."""
    better: Better = None
    """Whether `"higher"` or `"lower"` is better. With None, a report ranks nothing by it."""

    def __call__(self, run: Probe) -> Tensor | float:
        """Measure one run, and return a single number."""
        raise NotImplementedError


class WeightNorm(Metric):
    """The Euclidean norm of all the trained weights of the values."""

    better = "lower"

    def __call__(self, run: Probe) -> Tensor:
        norms = [torch.linalg.vector_norm(w, dtype=torch.float64) for w in run.weights.values()]
        return torch.stack(norms).norm()
