"""The policies that a setting names, for a run that chooses its own actions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchtd import policies
from torchtd.agents.acting import ActingPolicy, ramp
from torchtd.building.problems import Problem
from torchtd.building.trained import Agent, find_policy
from torchtd.config.schema import Run, Setting
from torchtd.errors import InputError
from torchtd.features import Lookup

type FixedPolicy = Callable[[Tensor], Tensor]
"""From a batch of raw observations to probabilities."""


class Policies:
    """Builds the behaviour policy b and the target policy π from a run's hyperparameters.

    Attributes:
        agent: the trained agent that is the target policy, if one is.
    """

    agent: Any = None

    def __init__(self, setting: Setting, problem: Problem, like: Tensor) -> None:
        self.setting, self.problem, self.like = setting, problem, like
        self.fixed_behavior = self._constant([1 / problem.spaces.num_actions])
        self.fixed_target: FixedPolicy = self.fixed_behavior
        if problem.mdp:
            self.fixed_behavior = Lookup(like.new_tensor(problem.mdp.behavior))
            self.fixed_target = Lookup(like.new_tensor(problem.mdp.target))
        elif not problem.control or setting.algo.policy == "fixed":
            self.fixed_target = self._env_policy(setting.env.policy)

    def acting(self, run: Run, frames: Tensor) -> tuple[ActingPolicy, ActingPolicy | None]:
        """The behaviour policy and the target policy. The latter is None if they are the same."""

        def target(raw: Tensor, q: Tensor, mask: Tensor | None) -> Tensor:
            if self.agent:
                return self.agent.policy(raw, mask).detach()
            return policies.restricted(self.fixed_target(raw), mask)

        if not self.problem.control:
            return lambda raw, q, mask: policies.mixed(
                target(raw, q, mask), run.algo.epsilon, mask
            ), target
        explore = self._exploring(run, frames)

        def behavior(raw: Tensor, q: Tensor, mask: Tensor | None) -> Tensor:
            return explore(q) if explore else self.fixed_behavior(raw)

        targets = {"behavior": None, "fixed": target, "greedy": lambda _, q, __: policies.greedy(q)}
        return behavior, targets[self.setting.algo.policy]

    def of_values(self, run: Run, frames: Tensor) -> policies.Policy | None:
        """The target policy as a function of the action values, if it is one."""
        policy = self.setting.algo.policy if self.problem.control else "fixed"
        if policy == "behavior":
            return self._exploring(run, frames)
        return policies.greedy if policy == "greedy" else None

    def exploration(self, run: Run, frames: Tensor) -> dict[str, Tensor]:
        """The `epsilon` or the `temperature` in force, if the behaviour has one."""
        algo = run.algo

        def scheduled(first: Tensor, last: Tensor) -> Tensor:
            changes = self.setting.algo.explore_steps
            return ramp(first, last, algo.explore_steps, frames) if changes else last

        if algo.behavior == "softmax":
            return {"temperature": scheduled(algo.temperature_start, algo.temperature)}
        if algo.behavior == "epsilon_greedy":
            return {"epsilon": scheduled(algo.epsilon_start, algo.epsilon)}
        return {}

    def _exploring(self, run: Run, frames: Tensor) -> policies.Policy | None:
        found = self.exploration(run, frames)
        policy: Any = policies.softmax if "temperature" in found else policies.epsilon_greedy
        return partial(policy, **found) if found else None

    def _constant(self, probabilities: list[float]) -> FixedPolicy:
        row = self.like.new_tensor(probabilities)
        return lambda raw: row.expand(len(raw), self.problem.spaces.num_actions)

    def _in_env_numbering(self, function: FixedPolicy) -> FixedPolicy:
        """Wrap a user's policy so that it sees discrete observations as the environment numbers
        them.

        Inside torchtd they are counted from 0.
        """
        adapter = self.problem.adapter
        if not (adapter and adapter.spaces.sizes and adapter.starts.any()):
            return function
        starts = torch.tensor(adapter.starts, device=self.like.device)
        return lambda raw: function(raw + starts)

    def _env_policy(self, policy: str | list[float] | None) -> FixedPolicy:
        """The policy that `env.policy` names.

        That key holds a list of probabilities, a run folder whose agent acts greedily, or the name
        of a function.
        """
        count, low = self.problem.spaces.num_actions, self.problem.spaces.low
        if policy is None:
            return self.fixed_behavior
        if isinstance(policy, list):
            if len(policy) != count:
                raise InputError(f"env.policy must list {count} probabilities, one per action.")
            function = self._constant(policy)
        elif isinstance(found := find_policy("env.policy", policy), Agent):
            agent = found.to(self.like).requires_grad_(False)
            if agent.problem.spaces.low.shape != low.shape or not agent.problem.control:
                raise InputError(
                    f"The agent in {policy} did not learn to act on such observations."
                )
            function, self.agent = agent.policy, agent
        else:
            function = self._in_env_numbering(found)

        def fixed(raw: Tensor) -> Tensor:
            return function(raw).detach().to(self.like.dtype)

        dtype = self.problem.adapter.dtype if self.problem.adapter else None
        middle = torch.tensor((0 * low.clip(-1, 1)).astype(dtype)[None], device=self.like.device)
        p = fixed(middle if dtype else middle.to(self.like))
        if p.shape != (1, count) or (p < 0).any() or not abs(float(p.sum()) - 1) < 1e-5:
            raise InputError(
                f"env.policy must give [batch, {count}] probabilities that sum to 1, "
                f"but gave {p.tolist()}."
            )
        return fixed
