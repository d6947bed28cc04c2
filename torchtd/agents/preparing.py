"""The phases that turn a step of experience into the batch that the loss is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from torchtd.agents.learners import Outputs, Phase, Update
from torchtd.agents.replay import Replay
from torchtd.functional import call_with, times
from torchtd.losses import Emphasis, Online
from torchtd.nets.normalized import running_moments, standardize
from torchtd.policies import Policy, masked
from torchtd.transition import Transition
from torchtd.trees import Tree, choose


@dataclass(frozen=True)
class Normalize(Phase):
    """Keeps the statistics of a `Normalized` network, and divides rewards by a running scale.

    No scale is assumed. The statistics begin from one extra sample, which is the first observation,
    or a sum of 0. They are in float64. In float32 they would stop moving once a step's share of
    them fell below the rounding.

    Attributes:
        networks: those whose statistics follow the observations. It may be none of them.
        by_returns: the scale is the deviation of the rewards' discounted sum. Otherwise it is the
            root mean square of the rewards themselves.
    """

    encode: Callable[[Tensor], Tensor]
    networks: list[str]
    by_returns: bool

    def start(self, state: Tree, example: Transition) -> Tree:
        sums = torch.zeros_like(example.reward).double()
        return {
            "returns": {"sum": sums.squeeze(0), "mean": sums[0], "variance": sums[0]},
            "moments": {k: state["weights"][f"value.{k}"].double() for k in ("mean", "variance")},
        }

    def __call__(self, update: Update) -> None:
        count = update.frames + update.num_envs + 1
        if self.networks:
            self._follow_observations(update, count)
        self._scale_rewards(update, count)

    def _follow_observations(self, update: Update, count: Tensor) -> None:
        state, obs = update.state, self.encode(update.batch.obs).double()
        beginning = {"mean": obs[0], "variance": torch.zeros_like(obs[0])}
        so_far = choose(update.frames == 0, beginning, state["moments"])
        mean, variance = running_moments(**so_far, rows=obs, count=count)
        state["moments"] = {"mean": mean, "variance": variance}
        # An entry that has never varied is scaled as a flag would be that was set just once.
        used = {"mean": mean, "variance": torch.where(variance > 0, variance, 1 / count.double())}
        state["weights"] = state["weights"] | {
            f"{network}.{name}": x.to(update.batch.reward.dtype)
            for network in self.networks
            for name, x in used.items()
        }

    def _scale_rewards(self, update: Update, count: Tensor) -> None:
        batch, second, returns = update.batch, update.batch.second, update.state["returns"]
        rewards, variance = batch.reward.double(), returns["variance"]
        if self.by_returns:
            totals = returns["sum"] + rewards
            mean, variance = running_moments(returns["mean"], variance, totals, count)
            carried = torch.where(update.ended, 0, batch.discount * totals).squeeze(0)
            returns = {"sum": carried, "mean": mean}
        else:  # The variance about 0
            variance = variance + (rewards.square() - variance).sum(0) / count
        update.state["returns"] = returns | {"variance": variance}
        scaled = partial(standardize, variance=variance.to(batch.reward.dtype))
        update.batch = batch._replace(
            reward=scaled(batch.reward),
            second=second and second._replace(reward=scaled(second.reward)),
        )


@dataclass(frozen=True)
class Weigh(Phase):
    """Clips the ratios and applies the emphasis. It also starts all the memory of `online`."""

    online: Online

    def start(self, state: Tree, example: Transition) -> Tree:
        return {"carried": self.online.initial_state(example)}

    def __call__(self, update: Update) -> None:
        update.batch, update.state["carried"] = self.online.weigh(
            update.state["carried"], update.batch
        )


@dataclass(frozen=True)
class InOrder(Phase):
    """Learns from each step as it comes, or from the window of n steps that it completes."""

    online: Online

    def __call__(self, update: Update) -> None:
        update.batch, update.state["carried"] = self.online.gather(
            update.state["carried"], update.batch
        )


@dataclass(frozen=True)
class Replayed(Phase):
    """Learns from windows of earlier steps, in exchange for this one.

    Attributes:
        target_policy: renews the ratios of those steps from the present action values.
        emphasis: weights the last step of each window by the steps before it.
    """

    online: Online
    replay: Replay
    outputs: Outputs
    target_policy: Policy | None
    emphasis: Emphasis | None = None

    @property
    def draws(self) -> dict[str, int]:
        return {"replay": self.replay.batch_size}

    def start(self, state: Tree, example: Transition) -> Tree:
        carried = {name: x for name, x in state["carried"].items() if name != "window"}
        return {
            "carried": carried,
            "replay": self.replay.initial_state(self.online.weigh(carried, example)[0]),
        }

    def __call__(self, update: Update) -> None:
        state, now = update.state, update.now
        window = self.replay.sample(state["replay"], update.batch, now.noise["replay"])
        state["replay"] = self.replay.add(state["replay"], update.batch)
        shape, b = window.reward.shape, window.behavior_prob
        if self.target_policy and b is not None and window.action is not None:
            q = self.outputs(state["weights"], now, window.obs.flatten(0, 1)).unflatten(0, shape)
            pi = self.target_policy(masked(q, window.action_mask))
            pi = pi.gather(-1, window.action[..., None])[..., 0]
            window = window._replace(target_prob=pi, rho=pi / torch.where(b > 0, b, 1))
        if self.emphasis:
            window = self.online.weigh({}, window)[0]  # This clips the renewed ratios.
            emphasis = self.emphasis.of_window(window, self.online.loss.target.action_values)
            window = window.map(lambda x: x[:, -1:])
            window = window._replace(weight=times(emphasis[:, None], window.weight))
        encode, shape = self.outputs.encode, window.reward.shape
        update.batch = window.map_obs(lambda obs: encode(obs.flatten(0, 1)).unflatten(0, shape))


@dataclass(frozen=True)
class Fold(Phase):
    """Takes off the average reward, and sums each window into one transition."""

    online: Online

    def __call__(self, update: Update) -> None:
        online, state = self.online, update.state
        folded = call_with(online.loss, update.tensors, online.fold, state["carried"], update.batch)
        update.batch, state["carried"] = folded
