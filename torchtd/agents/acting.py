"""Experience gathered by choosing actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from torchtd.agents.source import Moment, Values
from torchtd.agents.worlds import Outcome, Sight, Simulated, World
from torchtd.functional import Scalar
from torchtd.policies import masked, restricted, sample
from torchtd.transition import Successor, Transition
from torchtd.trees import Tree

type ActingPolicy = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""From a batch of raw observations, their action values and any mask, to probabilities."""


@dataclass(frozen=True)
class Acting:
    """A source that chooses its actions by the policy `behavior`, to learn about `target`.

    A′ is chosen before the update that uses it, as in Sarsa. Its probabilities are kept from that
    moment, so an importance ratio always describes the draw that was made.

    Attributes:
        target: the target policy, or None if learning is on-policy.
        encode: turns raw observations into those that the learner receives.
        needs: which of `next_action`, `next_policy` and `next_outputs` the learner reads.
        interest: a function of a batch of raw observations, for emphasis.
        second: what to draw a second time, for the residual gradient: the `outcome` of the action,
            or the `action` as well.
    """

    world: World
    behavior: ActingPolicy
    target: ActingPolicy | None
    encode: Callable[[Tensor], Tensor]
    gamma: Scalar
    needs: tuple[str, ...] = ()
    interest: Callable[[Tensor], Tensor] | None = None
    second: Literal["outcome", "action"] | None = None

    @property
    def draws(self) -> dict[str, int]:
        second = {"second": 2 + self.world.draws["env"]} if self.second else {}
        return self.world.draws | {"action": 1} | second

    def start(self, now: Moment, values: Values) -> Tree:
        sight, world = self.world.start(now)
        choice, known = self._choose(sight, now, values)
        zero = known["next_policy"].new_zeros((), dtype=torch.float64)
        return {
            "world": world,
            "choice": choice,
            "first": torch.ones_like(choice["target_prob"]),  # Booleans are slow to store.
            "episode": zero.expand(2),
            "totals": {"reward": zero, "episodes": zero.expand(2), "largest_reward": zero},
        }

    def step(self, state: Tree, now: Moment, values: Values) -> tuple[Transition, Tensor, Tree]:
        held = state["choice"]
        outcome, world = self.world.step(state["world"], held["action"], now)
        choice, known = self._choose(outcome.onward, now, values)
        # After a termination nothing reads S′, so the next episode's start can stand in for it.
        after = choice
        if self.world.truncates:
            after, known = self._choose(outcome.reached, now, values)

        fields = held | self._ending(held, outcome, after, known) | {"first": state["first"]}
        second = self._second(state, now, values) if self.second else None

        # An episode's return and length join the totals when it ends.
        episode = state["episode"] + torch.stack([outcome.reward, torch.ones_like(outcome.reward)])
        totals = {
            "reward": state["totals"]["reward"] + outcome.reward,
            "episodes": state["totals"]["episodes"] + torch.where(outcome.ended, episode, 0),
            "largest_reward": state["totals"]["largest_reward"].maximum(outcome.reward.abs()),
        }
        batch = Transition(**_as_rows(fields), second=second)
        first = outcome.ended.to(outcome.reward.dtype)
        state = {"world": world, "choice": choice, "first": first, "totals": totals}
        return batch, outcome.ended, state | {"episode": torch.where(outcome.ended, 0, episode)}

    def _ending(self, held: Tree, outcome: Outcome, after: Tree, known: Tree) -> Tree:
        """The fields of a `Successor`: what followed the action in `held`.

        `after` and `known` are the two results of `_choose` in the state that was reached.
        """
        fields = {
            "reward": outcome.reward,
            "discount": self.gamma * (~outcome.terminated).to(outcome.reward.dtype),
            "next_obs": after["obs"],
        }
        if "action_mask" in after:
            fields["next_action_mask"] = after["action_mask"]
        if self.target:
            fields["rho"] = held["target_prob"] / held["behavior_prob"]
        fields |= {name: x for name, x in known.items() if name in self.needs}
        if "next_action" in self.needs:
            fields["next_action"] = after["action"]
            if self.target:
                fields["next_rho"] = after["target_prob"] / after["behavior_prob"]
        return fields

    def _second(self, state: Tree, now: Moment, values: Values) -> Successor:
        assert isinstance(self.world, Simulated)
        action, next_action, env = now.noise["second"].tensor_split([1, 2])

        def drawing(**noise: Tensor) -> Moment:
            return now._replace(noise=now.noise | noise)

        held = state["choice"]
        if self.second == "action":
            sight = Sight(self.world.task.observe(state["world"]["at"]))
            held = self._choose(sight, drawing(action=action), values)[0]
        outcome = self.world.step(state["world"], held["action"], drawing(env=env))[0]
        after, known = self._choose(outcome.reached, drawing(action=next_action), values)
        return Successor(**_as_rows(self._ending(held, outcome, after, known)))

    def _choose(self, sight: Sight, now: Moment, values: Values) -> tuple[Tree, Tree]:
        """Draw an action, and return two dictionaries.

        The first holds the action, its observation and its probability under each policy. The
        second holds the target policy's probabilities and the network's outputs for all the
        actions.
        """
        raw, mask = sight
        obs = self.encode(raw[None])
        outputs = values(obs)
        q = masked(outputs, mask)
        b = restricted(self.behavior(raw[None], q, mask)[0], mask)
        pi = restricted(self.target(raw[None], q, mask)[0], mask) if self.target else b
        action = sample(b, now.noise["action"][0])
        taken = torch.arange(len(b), device=b.device) == action
        choice = {"obs": obs, "action": action, "target_prob": (taken * pi).sum()}
        known = {"next_policy": pi, "next_outputs": outputs[0]}
        if mask is not None:
            choice["action_mask"] = mask
        if self.interest:
            choice["interest"] = self.interest(raw[None]).reshape(()).to(b.dtype)
        return choice | {"behavior_prob": (taken * b).sum()}, known


def _as_rows(fields: Tree) -> Tree:
    """Make each field a batch of one row.

    The observations are a batch already. They stay the same tensors, so that their values are
    computed only once.
    """
    return {name: x if name.endswith("obs") else x[None] for name, x in fields.items()}


def ramp(start: Scalar, end: Scalar, steps: Scalar, step: Tensor) -> Tensor:
    """A schedule: linear from `start` to `end` over the first `steps` steps, then level."""
    return end + (start - end) * torch.where(step < steps, 1 - step / steps, 0)
