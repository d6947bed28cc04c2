"""What a run does with its experience."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from torchtd.agents.active_rows import AllRows
from torchtd.agents.source import Moment
from torchtd.functional import call_with
from torchtd.losses import LSTD, Loss, Online
from torchtd.losses.base import evaluated
from torchtd.transition import Transition
from torchtd.trees import Tree

type Read = Callable[..., Tree]
"""Takes a path in the learner's state, and returns that branch with the runs on its first axis."""


class Learner(Protocol):
    """Turns a run's experience into weights, as pure functions of its own state.

    Weights are named as in the loss: `value.…`, `aux.…` and `target_network.…`.
    """

    @property
    def draws(self) -> dict[str, int]: ...

    def start(self, weights: Tree, example: Transition) -> Tree: ...

    def values(self, state: Tree, now: Moment, obs: Tensor) -> Tensor:
        """The network's outputs for a batch. Before `start`, `state` holds only the `weights`."""

    def update(self, state: Tree, batch: Transition, ended: Tensor, now: Moment) -> Tree: ...

    def estimate(self, read: Read) -> Tree:
        """The learned weights of many runs."""


@dataclass
class Update:
    """One update while it is being made. Each phase reads it, and changes it for the next.

    Attributes:
        state: the learner's state. The phases turn it into the next one.
        ended: whether each environment's episode has ended.
        rows: which weights the update touches.
        gradients: the loss's gradients with respect to those weights.
        kept: the next values of the tensors that the rule keeps for itself.
        extras: δ and the traces, if the optimizer needs them.
        conditions: the weights move only if all of these hold.
    """

    state: Tree
    batch: Transition
    ended: Tensor
    now: Moment
    rows: AllRows = field(default_factory=AllRows)
    gradients: Tree = field(default_factory=dict)
    kept: Tree = field(default_factory=dict)
    extras: Tree = field(default_factory=dict)
    conditions: list[Tensor] = field(default_factory=list)

    @property
    def tensors(self) -> Tree:
        """All the tensors of the loss, by name: those that training changes, and the fixed ones."""
        return self.state["weights"] | self.now.context["fixed"]

    @property
    def num_envs(self) -> int:
        return self.ended.numel()

    @property
    def frames(self) -> Tensor:
        """The steps before this one, over all the run's environments."""
        return self.now.step * self.num_envs


class Phase:
    """One thing that is done in each update, such as replaying or copying a target network."""

    @property
    def draws(self) -> dict[str, int]:
        return {}

    def start(self, state: Tree, example: Transition) -> Tree:
        """What this phase adds to the learner's first state. `state` has the earlier
        phases' part."""
        return {}

    def __call__(self, update: Update) -> None:
        raise NotImplementedError

    def reading(self, weights: Tree, obs: Tensor, state: Tree, now: Moment) -> tuple[Tree, Tensor]:
        """The weights and observations from which the values to act on are computed.

        A phase overrides this if acting must not use them as they are.
        """
        return weights, obs

    def learned(self, read: Read) -> Tree | None:
        """The weights to report for many runs, or None if the state's `weights` will do."""
        return None


@dataclass(frozen=True)
class Outputs:
    """A run's value network, in evaluation mode. `encode` turns observations into its input."""

    loss: Loss
    encode: Callable[[Tensor], Tensor]

    def __call__(self, weights: Tree, now: Moment, obs: Tensor) -> Tensor:
        tensors = weights | now.context["fixed"]
        return call_with(self.loss, tensors, evaluated, self.loss.value, self.encode(obs))


@dataclass(frozen=True)
class GradientLearner:
    """Trains a loss by taking each update through its `phases`, in order."""

    outputs: Outputs
    phases: Sequence[Phase]

    @property
    def draws(self) -> dict[str, int]:
        return {name: count for phase in self.phases for name, count in phase.draws.items()}

    def start(self, weights: Tree, example: Transition) -> Tree:
        state = {"weights": weights}
        for phase in self.phases:
            state |= phase.start(state, example)
        return state

    def values(self, state: Tree, now: Moment, obs: Tensor) -> Tensor:
        weights = state["weights"]
        for phase in self.phases:
            weights, obs = phase.reading(weights, obs, state, now)
        return self.outputs(weights, now, obs)

    def update(self, state: Tree, batch: Transition, ended: Tensor, now: Moment) -> Tree:
        update = Update(dict(state), batch, ended, now)
        for phase in self.phases:
            phase(update)
        return update.state

    def estimate(self, read: Read) -> Tree:
        return next(filter(None, (x.learned(read) for x in self.phases)), None) or read("weights")


@dataclass(frozen=True)
class LeastSquaresLearner:
    """LSTD, solved only when its weights are asked for. `online` supplies the weighting."""

    lstd: LSTD
    online: Online

    @property
    def draws(self) -> dict[str, int]:
        return {}

    def start(self, weights: Tree, example: Transition) -> Tree:
        carried = self.online.initial_state(example)
        carried.pop("traces", None)
        return {"weights": {}, "sums": self.lstd.initial_state(example), "carried": carried}

    def values(self, state: Tree, now: Moment, obs: Tensor) -> Tensor:
        return obs.new_zeros(len(obs), 1)  # A fixed policy never reads them.

    def update(self, state: Tree, batch: Transition, ended: Tensor, now: Moment) -> Tree:
        batch, carried = self.online.weigh(state["carried"], batch.map_obs(lambda x: x.flatten(1)))
        return {"weights": {}, "sums": self.lstd.advance(state["sums"], batch), "carried": carried}

    def estimate(self, read: Read) -> Tree:
        return {"value.weight": self.lstd.solve(read("sums")).unsqueeze(-2)}
