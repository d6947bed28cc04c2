"""The door for metrics: numbers that are measured of each run at each evaluation point."""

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
    """One run at one evaluation point.

    Attributes:
        values: the learned values of a batch of raw observations: `[B]`, or `[B, actions]` in
            control. A finite MDP's observation is `[state]`.
        weights: the value network's trained parameters, by name.
        problem: has the `spaces` and `gamma`, and the `mdp` or `task` if it is one.
        step: the point, in steps or episodes.
    """

    values: Callable[[Tensor], Tensor]
    weights: dict[str, Tensor]
    problem: "Problem"
    step: int


class Metric:
    """A number for one run. It is stored under the class's name in snake case.

    One object measures all the runs, so it must not remember anything between calls. It measures
    them as one batch, unless it reads a tensor's value in Python.
    """

    label: str | None = None
    """For the axis of a figure. If left out, the name serves."""
    better: Better = None
    """Which way is better. If neither is, a report ranks nothing by it."""

    def __call__(self, run: Probe) -> Tensor | float:
        raise NotImplementedError


class WeightNorm(Metric):
    """The Euclidean norm of all the trained weights of the values."""

    better = "lower"

    def __call__(self, run: Probe) -> Tensor:
        norms = [torch.linalg.vector_norm(w, dtype=torch.float64) for w in run.weights.values()]
        return torch.stack(norms).norm()
