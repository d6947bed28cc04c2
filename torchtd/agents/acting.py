"""Experience gathered by choosing actions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.agents.source import Moment, Values
from torchtd.agents.worlds import Sight, World
from torchtd.functional import Scalar
from torchtd.policies import masked, restricted, sample
from torchtd.transition import Transition
from torchtd.trees import Tree

type ActingPolicy = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""From a batch of raw observations, their action values and any mask, to probabilities."""


@dataclass(frozen=True)
class Acting:
    """Follows `behavior`, to learn about `target`.

    A′ is chosen before the update that uses it, as in Sarsa, and its probabilities are kept
    from that moment, so a ratio always describes the draw that was made.

    Attributes:
        target: None on-policy.
        encode: from raw observations to those that the learner is given.
        needs: which of `next_action` and `next_policy` the loss reads.
        interest: a function of a batch of raw observations, for emphasis.
    """

    world: World
    behavior: ActingPolicy
    target: ActingPolicy | None
    encode: Callable[[Tensor], Tensor]
    gamma: Scalar
    needs: tuple[str, ...] = ()
    interest: Callable[[Tensor], Tensor] | None = None

    @property
    def draws(self) -> dict[str, int]:
        return self.world.draws | {"action": 1}

    def start(self, now: Moment, values: Values) -> Tree:
        sight, world = self.world.start(now)
        choice, policy = self._choose(sight, now, values)
        zero = policy.new_zeros((), dtype=torch.float64)
        return {
            "world": world,
            "choice": choice,
            "first": policy.new_ones(()),  # Compiled code is slow to store booleans.
            "episode": zero.expand(2),
            "totals": {"reward": zero, "episodes": zero.expand(2), "largest_reward": zero},
        }

    def step(self, state: Tree, now: Moment, values: Values) -> tuple[Transition, Tensor, Tree]:
        held = state["choice"]
        outcome, world = self.world.step(state["world"], held["action"], now)
        choice, policy = self._choose(outcome.onward, now, values)
        # After a termination nothing reads S′, so the next episode's start can stand in for it.
        after = choice
        if self.world.truncates:
            after, policy = self._choose(outcome.reached, now, values)

        fields = held | {
            "reward": outcome.reward,
            "discount": self.gamma * (~outcome.terminated).to(policy.dtype),
            "next_obs": after["obs"],
            "first": state["first"],
        }
        if "action_mask" in after:
            fields["next_action_mask"] = after["action_mask"]
        if self.target:
            fields["rho"] = held["target_prob"] / held["behavior_prob"]
        if "next_policy" in self.needs:
            fields["next_policy"] = policy
        if "next_action" in self.needs:
            fields["next_action"] = after["action"]
            if self.target:
                fields["next_rho"] = after["target_prob"] / after["behavior_prob"]

        # An episode's return and length join the totals when it ends.
        episode = state["episode"] + torch.stack([outcome.reward, torch.ones_like(outcome.reward)])
        totals = {
            "reward": state["totals"]["reward"] + outcome.reward,
            "episodes": state["totals"]["episodes"] + torch.where(outcome.ended, episode, 0),
            "largest_reward": state["totals"]["largest_reward"].maximum(outcome.reward.abs()),
        }
        # The observations are a batch already. Left as they are, their values are computed once.
        rows = {name: x if name.endswith("obs") else x[None] for name, x in fields.items()}
        batch = Transition(**rows)
        first = outcome.ended.to(policy.dtype)
        state = {"world": world, "choice": choice, "first": first, "totals": totals}
        return batch, outcome.ended, state | {"episode": torch.where(outcome.ended, 0, episode)}

    def _choose(self, sight: Sight, now: Moment, values: Values) -> tuple[Tree, Tensor]:
        """An action with its observation and probabilities, and the whole target policy."""
        raw, mask = sight
        obs = self.encode(raw[None])
        q = masked(values(obs), mask)
        b = restricted(self.behavior(raw[None], q, mask)[0], mask)
        pi = restricted(self.target(raw[None], q, mask)[0], mask) if self.target else b
        action = sample(b, now.noise["action"][0])
        taken = torch.arange(len(b), device=b.device) == action
        choice = {"obs": obs, "action": action, "target_prob": (taken * pi).sum()}
        if mask is not None:
            choice["action_mask"] = mask
        if self.interest:
            choice["interest"] = self.interest(raw[None]).reshape(()).to(b.dtype)
        return choice | {"behavior_prob": (taken * b).sum()}, pi


def ramp(start: Scalar, end: Scalar, steps: Scalar, step: Tensor) -> Tensor:
    """A schedule: linear from `start` to `end` over the first `steps` steps, then level."""
    return end + (start - end) * torch.where(step < steps, 1 - step / steps, 0)
