"""What a run does with its experience."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from torchtd.agents.active_rows import ActiveRows
from torchtd.agents.optimizer import Optimizer
from torchtd.agents.replay import Replay
from torchtd.agents.source import Moment
from torchtd.functional import Scalar, call_with
from torchtd.losses import LSTD, Online, SemiGradient
from torchtd.losses.base import evaluated
from torchtd.nets.normalized import running_moments, standardize
from torchtd.policies import Policy, masked
from torchtd.transition import Transition
from torchtd.trees import Tree, choose, tree_map


class Learner(Protocol):
    """Weights are named as in the loss: `value.…`, `aux.…` and `target_network.…`."""

    @property
    def draws(self) -> dict[str, int]: ...

    @property
    def reports(self) -> str:
        """The branch of the state that `estimate` reads."""

    def start(self, weights: Tree, example: Transition) -> Tree: ...

    def values(self, weights: Tree, now: Moment, obs: Tensor) -> Tensor: ...

    def update(self, state: Tree, batch: Transition, ended: Tensor, now: Moment) -> Tree: ...

    def estimate(self, branch: Tree) -> Tree:
        """The learned weights of many runs."""


@dataclass(frozen=True)
class GradientLearner:
    """A loss and an optimizer.

    Running means and variances are kept in float64. In float32 they would stop moving once a
    step's share of them fell below the rounding.

    Attributes:
        encode: from the source's observations to the network's.
        target_policy: renews the ratios of replayed steps from the current action values.
        learning_starts: the first step that updates.
        target_every: the steps between copies of the weights into the target network.
        average_from: report the mean of the weights since this step (Polyak-Ruppert).
        episodic: hold the weights still, and apply an episode's summed update at its end.
        normalize: keep the statistics of a `Normalized` network, and divide rewards by the
            running deviation of their discounted sum.
        sparse: update through `ActiveRows`.
    """

    online: Online
    optimizer: Optimizer
    lr: Scalar
    aux_lr_ratio: Scalar
    encode: Callable[[Tensor], Tensor]
    replay: Replay | None = None
    target_policy: Policy | None = None
    learning_starts: Scalar | None = None
    target_every: int | None = None
    average_from: Scalar | None = None
    episodic: bool = False
    normalize: bool = False
    sparse: bool = False

    @property
    def draws(self) -> dict[str, int]:
        return {"replay": self.replay.batch_size} if self.replay else {}

    @property
    def reports(self) -> str:
        return "weights" if self.average_from is None else "average"

    def estimate(self, branch: Tree) -> Tree:
        return branch

    def start(self, weights: Tree, example: Transition) -> Tree:
        trained = self._trained(weights)
        state = {"weights": weights, "optimizer": self.optimizer.initial_state(trained)}
        state["memory"] = self.online.initial_state(example)
        if self.replay:
            state["memory"].pop("window")
            example = self.online.weigh(state["memory"], example)[0]
            state["replay"] = self.replay.initial_state(example)
        if self.episodic:
            state["pending"] = tree_map(torch.zeros_like, trained)
        if self.average_from is not None:
            own = {k: w for k, w in weights.items() if k.startswith("value.")}
            state["average"] = tree_map(Tensor.double, own)
        if self.normalize:
            zero = torch.zeros_like(example.reward[0]).double()
            state["returns"] = {"sum": zero, "mean": zero, "variance": zero + 1}
            state["moments"] = {k: weights[f"value.{k}"].double() for k in ("mean", "variance")}
        return state

    def values(self, weights: Tree, now: Moment, obs: Tensor) -> Tensor:
        loss = self.online.loss
        tensors = weights | now.given["fixed"]
        return call_with(loss, tensors, evaluated, loss.value, self.encode(obs))

    def update(self, state: Tree, batch: Transition, ended: Tensor, now: Moment) -> Tree:
        state = dict(state)
        if self.normalize:
            batch = self._normalize(state, batch, ended, now)
        batch, memory = self.online.weigh(state["memory"], batch)
        if self.replay:
            batch = self._replay(self.replay, state, batch, now)
        else:
            batch, memory = self.online.gather(memory, batch)
        tensors = state["weights"] | now.given["fixed"]
        batch, memory = call_with(self.online.loss, tensors, self.online.fold, memory, batch)
        state["memory"] = memory
        self._descend(state, tensors, batch, ended, now)

        weights = state["weights"]
        if self.target_every:
            prefix = "target_network."
            frozen = {k: w for k, w in weights.items() if k.startswith(prefix)}
            current = {k: weights["value." + k.removeprefix(prefix)] for k in frozen}
            due = (now.step + 1) % self.target_every == 0
            state["weights"] = weights | choose(due, current, frozen)
        if self.average_from is not None:
            count = (now.step + 1 - self.average_from).clamp(min=1)
            state["average"] = tree_map(
                lambda mean, w: mean + (w - mean) / count, state["average"], weights
            )
        return state

    def _trained(self, weights: Tree) -> Tree:
        loss = self.online.loss
        return {name: weights[name] for name in loss.value_parameters() | loss.aux_parameters()}

    def _descend(
        self, state: Tree, tensors: Tree, batch: Transition, ended: Tensor, now: Moment
    ) -> None:
        """One step of the optimizer, recorded in `state`."""
        online = self.online
        old = {"weights": self._trained(tensors), "optimizer": state["optimizer"]}
        if self.sparse:
            active = ActiveRows(batch, onward=not isinstance(online.loss, SemiGradient))
            old, batch = active.gather(old), active.batch

        def objective(weights: Tree) -> tuple[Tensor, Tree]:
            memory = state["memory"]
            if self.sparse:
                weights = active.complete(weights, tensors)
            return call_with(online.loss, tensors | weights, online.objective, memory, batch)

        gradients, state["memory"] = torch.func.grad(objective, has_aux=True)(old["weights"])
        if self.sparse:
            gradients = tree_map(active.merge, gradients)
        if self.episodic:
            gradients = tree_map(torch.add, gradients, state["pending"])
            state["pending"] = tree_map(lambda g: torch.where(ended, 0, g), gradients)
        aux_lr = self.lr * self.aux_lr_ratio
        lr = {name: aux_lr if name.startswith("aux.") else self.lr for name in gradients}
        weights, optimizer = self.optimizer.step(old["weights"], gradients, old["optimizer"], lr)
        new = {"weights": weights, "optimizer": optimizer}
        if self.episodic:
            new = choose(ended, new, old)
        if self.learning_starts is not None:
            new = choose(now.step >= self.learning_starts, new, old)
        if self.sparse:
            new = active.scatter(new)
        state.update(weights=state["weights"] | new["weights"], optimizer=new["optimizer"])

    def _replay(self, replay: Replay, state: Tree, batch: Transition, now: Moment) -> Transition:
        """Windows of earlier steps, in exchange for this one."""
        window = replay.sample(state["replay"], batch, now.noise["replay"])
        state["replay"] = replay.add(state["replay"], batch)
        shape = window.reward.shape
        if self.target_policy and window.behavior_prob is not None and window.action is not None:
            q = self.values(state["weights"], now, window.obs.flatten(0, 1)).unflatten(0, shape)
            pi = self.target_policy(masked(q, window.action_mask))
            pi = pi.gather(-1, window.action[..., None])[..., 0]
            b = window.behavior_prob
            window = window._replace(target_prob=pi, rho=pi / torch.where(b > 0, b, 1))
        return window.map_obs(lambda obs: self.encode(obs.flatten(0, 1)).unflatten(0, shape))

    def _normalize(self, state: Tree, batch: Transition, ended: Tensor, now: Moment) -> Transition:
        weights, returns, count = dict(state["weights"]), state["returns"], now.step + 2
        obs, dtype = self.encode(batch.obs)[0].double(), batch.reward.dtype
        mean, variance = running_moments(**state["moments"], x=obs, count=count)
        state["moments"] = {"mean": mean, "variance": variance}
        for network in ("value", "aux") if "aux.mean" in weights else ("value",):
            weights |= {f"{network}.{k}": x.to(dtype) for k, x in state["moments"].items()}
        total = returns["sum"] + batch.reward[0]
        mean, variance = running_moments(returns["mean"], returns["variance"], total, count)
        carried = torch.where(ended, 0, batch.discount[0] * total)
        state.update(weights=weights, returns={"sum": carried, "mean": mean, "variance": variance})
        return batch._replace(reward=standardize(batch.reward, variance.to(dtype)))


@dataclass(frozen=True)
class LeastSquaresLearner:
    """LSTD, solved only when its weights are asked for. `online` supplies the weighting."""

    lstd: LSTD
    online: Online
    reports = "sums"

    @property
    def draws(self) -> dict[str, int]:
        return {}

    def start(self, weights: Tree, example: Transition) -> Tree:
        memory = self.online.initial_state(example)
        memory.pop("traces", None)
        return {"weights": {}, "sums": self.lstd.initial_state(example), "memory": memory}

    def values(self, weights: Tree, now: Moment, obs: Tensor) -> Tensor:
        return obs.new_zeros(len(obs), 1)  # A fixed policy never reads them.

    def update(self, state: Tree, batch: Transition, ended: Tensor, now: Moment) -> Tree:
        batch, memory = self.online.weigh(state["memory"], batch.map_obs(lambda x: x.flatten(1)))
        return {"weights": {}, "sums": self.lstd.advance(state["sums"], batch), "memory": memory}

    def estimate(self, branch: Tree) -> Tree:
        return {"value.weight": self.lstd.solve(branch).unsqueeze(-2)}
