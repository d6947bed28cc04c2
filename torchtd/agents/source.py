"""Where a run's experience comes from."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Tensor

from torchtd.transition import Transition
from torchtd.trees import Tree

type Values = Callable[[Tensor], Tensor]
"""The run's current network, from a batch of observations to its outputs."""


class Moment(NamedTuple):
    """What one step of one run knows besides its state.

    Attributes:
        step: the number of steps taken so far.
        context: the run's tensors that the step only reads, such as its seed and hyperparameters.
        noise: this step's uniform random numbers, by purpose.
    """

    step: Tensor
    context: Tree
    noise: dict[str, Tensor]


class Source(Protocol):
    """Makes a run's experience one step at a time, as pure functions of its own state."""

    @property
    def draws(self) -> dict[str, int]:
        """How many uniform numbers a step needs, by purpose."""

    def start(self, now: Moment, values: Values) -> Tree: ...

    def step(self, state: Tree, now: Moment, values: Values) -> tuple[Transition, Tensor, Tree]:
        """The experience, whether it ended an episode, and the next state."""
