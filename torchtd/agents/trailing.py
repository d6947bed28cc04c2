"""The phases that keep a target network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.agents.learners import Phase, Update
from torchtd.agents.source import Moment
from torchtd.functional import Scalar
from torchtd.nets.heads import shifted
from torchtd.trees import Tree, choose, tree_map

_PREFIX = "target_network."


@dataclass(frozen=True)
class CopyTarget(Phase):
    """Copies the weights into the target network, every so many steps."""

    every: int

    def __call__(self, update: Update) -> None:
        weights = update.state["weights"]
        update.state["weights"] = weights | choose(self.due(update), *_present_and_frozen(weights))

    def due(self, update: Update) -> Tensor:
        return (update.frames + update.num_envs) % self.every < update.num_envs


@dataclass(frozen=True)
class BlendTarget(Phase):
    """Moves the target network's weights θ towards the weights w: Δθ = β(w − θ), with β the `rate`.

    It comes before the optimizer's step, so that both move from the same w and θ.
    """

    rate: Scalar

    def __call__(self, update: Update) -> None:
        weights = update.state["weights"]
        update.state["weights"] = weights | tree_map(
            lambda w, theta: theta + self.rate * (w - theta), *_present_and_frozen(weights)
        )


@dataclass(frozen=True)
class ShiftHeads(CopyTarget):
    """Keeps the target network of iterated TD, whose `count` heads form a chain.

    After each copy to the target network, every head and its h move down one place in the chain. At
    each step, a head is drawn at random to choose the action.
    """

    count: int

    @property
    def draws(self) -> dict[str, int]:
        return {"head": 1}

    def reading(self, weights: Tree, obs: Tensor, state: Tree, now: Moment) -> tuple[Tree, Tensor]:
        like = weights["value.heads.weight"]
        heads = torch.arange(self.count, dtype=torch.float32, device=like.device)
        acting = heads == (now.noise["head"] * self.count).floor()
        return weights | {"value.acting": acting.to(like.dtype)}, obs

    def __call__(self, update: Update) -> None:
        super().__call__(update)
        weights = update.state["weights"]
        heads = {k: w for k, w in weights.items() if k.startswith(("value.heads.", "aux."))}
        moved = {name: shifted(w, self.count) for name, w in heads.items()}
        update.state["weights"] = weights | choose(self.due(update), moved, heads)


def _present_and_frozen(weights: Tree) -> tuple[Tree, Tree]:
    """The value network's weights and the target network's, both under the latter's names."""
    frozen = {name: w for name, w in weights.items() if name.startswith(_PREFIX)}
    return {name: weights["value." + name.removeprefix(_PREFIX)] for name in frozen}, frozen
