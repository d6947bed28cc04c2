"""The phases that turn a batch into the next weights."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import attrgetter

import torch
from torch import Tensor

from torchtd.agents.active_rows import ActiveRows
from torchtd.agents.learners import Phase, Read, Update
from torchtd.functional import Scalar, call_with
from torchtd.losses import Loss, Online
from torchtd.losses.base import td_error
from torchtd.optim.stock import Make, PureOptimizer, Step
from torchtd.transition import Transition
from torchtd.trees import Tree, choose, tree_map


@dataclass(frozen=True)
class SelectRows(Phase):
    """Narrows the update to the weights of the active features. See `ActiveRows`."""

    onward: bool
    disjoint: bool

    def __call__(self, update: Update) -> None:
        update.rows = rows = ActiveRows(update.batch, self.onward, self.disjoint)
        update.batch = rows.batch


@dataclass(frozen=True)
class Differentiate(Phase):
    """Advances the traces, and takes the gradient of the loss.

    Attributes:
        trained: the names of the weights.
        kept: the names of the tensors that the rule changes by itself, such as its buffers.
        extras: which of δ and the traces the optimizer needs.
        around: makes a context manager, inside which the rule takes its step.
    """

    online: Online
    trained: Sequence[str]
    kept: Sequence[str] = ()
    extras: Collection[str] = ()
    around: Callable[[Loss], AbstractContextManager[object]] = nullcontext

    def __call__(self, update: Update) -> None:
        tensors, rows = update.tensors, update.rows

        def objective(weights: Tree) -> tuple[Tensor, Tree]:
            # Only a tensor that is made inside the differentiated function may change in place.
            copies = {name: tensors[name].clone() for name in self.kept}
            own = tensors | copies | rows.complete(weights, tensors)
            return call_with(self.online.loss, own, self._loss, update)

        weights = rows.gather({name: tensors[name] for name in self.trained})
        gradients, found = torch.func.grad(objective, has_aux=True)(weights)
        update.gradients = tree_map(rows.merge, gradients)
        update.state["carried"], update.extras = found["carried"], found["extras"]
        update.kept = {
            name: x.to(tensors[name].dtype).expand_as(tensors[name])
            for name, x in found["kept"].items()
        }

    def _loss(self, update: Update) -> tuple[Tensor, Tree]:
        loss, batch, extras = self.online.loss, update.batch, {}
        with self.around(loss):
            if "td_error" in self.extras:
                extras["td_error"] = td_error(loss, batch)
            surrogate, carried, eligibility = self.online.objective(update.state["carried"], batch)
        if eligibility and "traces" in self.extras:
            extras["traces"] = eligibility.of_values(batch)  # type: ignore[assignment]
        kept = {name: attrgetter(name)(loss).detach() for name in self.kept}
        return surrogate, {"carried": carried, "extras": extras, "kept": kept}


@dataclass(frozen=True)
class Ridge(Phase):
    """Adds the gradient of ½κ‖w‖², over the weights of the values."""

    kappa: Scalar

    def __call__(self, update: Update) -> None:
        weights = update.state["weights"]
        update.gradients = {
            name: g + self.kappa * weights[name] if name.startswith("value.") else g
            for name, g in update.gradients.items()
        }


@dataclass(frozen=True)
class AwaitEpisodeEnd(Phase):
    """Holds the weights still, and applies an episode's summed update at its end."""

    trained: Sequence[str]

    def start(self, state: Tree, example: Transition) -> Tree:
        return {
            "pending": {name: torch.zeros_like(state["weights"][name]) for name in self.trained}
        }

    def __call__(self, update: Update) -> None:
        update.gradients = tree_map(torch.add, update.gradients, update.state["pending"])
        update.state["pending"] = tree_map(
            lambda g: torch.where(update.ended, 0, g), update.gradients
        )
        update.conditions.append(update.ended)


@dataclass(frozen=True)
class AwaitStart(Phase):
    """Nothing is learned before the step `first`."""

    first: Scalar

    def __call__(self, update: Update) -> None:
        started = update.frames >= self.first
        update.kept = choose(started, update.kept, update.tensors)
        update.conditions.append(started)


@dataclass(frozen=True)
class Clip(Phase):
    """Bounds the norm of the whole gradient, as `torch.nn.utils.clip_grad_norm_` does."""

    most: Scalar

    def __call__(self, update: Update) -> None:
        norm = update.rows.squared_norm(update.gradients).sqrt()
        factor = (self.most / (norm + 1e-6)).clamp(max=1)
        update.gradients = tree_map(lambda g: g * factor, update.gradients)


@dataclass(frozen=True)
class Optimize(Phase):
    """One step of the optimizer. `sizes` has a step size for each of its groups."""

    optimizer: PureOptimizer
    make: Make
    sizes: Sequence[Scalar]

    def start(self, state: Tree, example: Transition) -> Tree:
        return {"optimizer": self.optimizer.initial_state(self.make, self._trained(state))}

    def __call__(self, update: Update) -> None:
        state = update.state
        old = update.rows.gather({"weights": self._trained(state), "optimizer": state["optimizer"]})
        step = Step(old["weights"], update.gradients, self.sizes, **update.extras)
        weights, remembered = self.optimizer.step(self.make, step, old["optimizer"])
        new = {"weights": weights, "optimizer": remembered}
        for condition in update.conditions:
            new = choose(condition, new, old)
        new = update.rows.scatter(new)
        state.update(new, weights=state["weights"] | update.kept | new["weights"])

    def _trained(self, state: Tree) -> Tree:
        return {name: state["weights"][name] for names in self.optimizer.groups for name in names}


@dataclass(frozen=True)
class Average(Phase):
    """Keeps the mean of the weights since the step `first`, in float64 (Polyak-Ruppert averaging).

    The results report that mean in place of the weights. With `centering`, the average reward R̄ is
    averaged too, since it is part of the values.
    """

    first: Scalar
    centering: bool = False

    def learned(self, read: Read) -> Tree:
        return read("average")

    def start(self, state: Tree, example: Transition) -> Tree:
        return {"average": tree_map(Tensor.double, self._averaged(state))}

    def __call__(self, update: Update) -> None:
        state = update.state
        updates = (update.frames + update.num_envs - self.first) / update.num_envs
        count = updates.floor().clamp(min=1)
        state["average"] = tree_map(
            lambda mean, w: mean + (w - mean) / count, state["average"], self._averaged(state)
        )

    def _averaged(self, state: Tree) -> Tree:
        own = {name: w for name, w in state["weights"].items() if name.startswith("value.")}
        return own | (
            {"average_reward": state["carried"]["average_reward"]} if self.centering else {}
        )
