"""Runs that are steered into the situations in which a compiled loop should be checked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.trees import Tree, leaves


@dataclass(frozen=True)
class Stage:
    """Runs that exist only for the check, and may be changed in any way that leaves them valid.

    Attributes:
        state, context: the loop's own tensors, with the runs along the first axis. Change them
            in place.
        advance: takes a number of steps with the compiled loop.
        generator: the source of all the check's random numbers.
    """

    state: Tree
    context: Tree
    advance: Callable[[int], object]
    generator: torch.Generator

    def uniform(self, like: Tensor, low: float, high: float) -> Tensor:
        """A draw from [low, high) for each entry of `like`."""
        draws = torch.empty(like.shape, dtype=torch.promote_types(like.dtype, torch.float32))
        return draws.uniform_(low, high, generator=self.generator).to(like.device)

    def shaken(self, weights: Tensor) -> Tensor:
        """Weights of about the same size, of which none is zero and no two are equal.

        Signs are kept, so a variance that is stored among the weights stays positive.
        """
        if not weights.is_floating_point():
            return weights
        change = self.uniform(weights, -0.5, 0.5)
        return torch.where(weights == 0, change / 5, weights * (1 + change))


type Scenes = Callable[[Stage], Iterator[str]]
"""Sets up one situation after another on a stage, and yields a phrase that names each."""


def shaken_inputs(stage: Stage) -> Iterator[str]:
    """The scenes of a program that has none of its own."""
    for leaf in leaves(stage.context):
        leaf.copy_(stage.shaken(leaf))
    yield "at the start"
    for steps in (1, 4, 16):
        stage.advance(steps)
        yield "after the start"
