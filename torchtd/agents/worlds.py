"""Environments as an acting agent meets them: an unbroken series of episodes."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from torchtd.agents.source import Moment
from torchtd.envs.task import Task
from torchtd.trees import Tree, choose


class Sight(NamedTuple):
    """What the agent is shown of a state."""

    obs: Tensor
    action_mask: Tensor | None = None
    """Which actions are allowed, if not all are."""


class Outcome(NamedTuple):
    """What came of an action. `ended` is true if the episode terminated or was truncated."""

    reward: Tensor
    terminated: Tensor
    ended: Tensor
    reached: Sight
    """The state that the action led to."""
    onward: Sight
    """The state to act in: the same, or a new episode's first."""


class World(Protocol):
    @property
    def draws(self) -> dict[str, int]: ...

    @property
    def truncates(self) -> bool:
        """Whether an episode can end without terminating."""

    def start(self, now: Moment) -> tuple[Sight, Tree]:
        """What the agent is first shown, and the world's own state."""

    def step(self, state: Tree, action: Tensor, now: Moment) -> tuple[Outcome, Tree]: ...


@dataclass(frozen=True)
class Simulated:
    """A task in tensors, which steps inside the engine's loop."""

    task: Task
    time_limit: int | None

    @property
    def draws(self) -> dict[str, int]:
        return {"reset": max(self.task.reset_draws, 1), "env": max(self.task.step_draws, 1)}

    @property
    def truncates(self) -> bool:
        return bool(self.time_limit)

    def start(self, now: Moment) -> tuple[Sight, Tree]:
        at = self.task.reset(now.noise["reset"])
        clock = {"time": torch.zeros_like(now.step)} if self.time_limit else {}
        return Sight(self.task.observe(at)), {"at": at} | clock

    def step(self, state: Tree, action: Tensor, now: Moment) -> tuple[Outcome, Tree]:
        reached, reward, terminated = self.task.step(state["at"], action, now.noise["env"])
        ended, clock = terminated, {}
        if self.time_limit:
            ended = terminated | (state["time"] + 1 >= self.time_limit)
            clock = {"time": torch.where(ended, 0, state["time"] + 1)}
        at = choose(ended, self.task.restart(reached, now.noise["reset"]), reached)
        sights = (Sight(self.task.observe(x)) for x in (reached, at))
        return Outcome(reward, terminated, ended, *sights), {"at": at} | clock


class External:
    """An environment that Python steps between the engine's steps, such as Gymnasium's.

    It reports through three entries of the run's `context`. `observations` holds the observation
    that was reached and the one to act on, which differ after a reset. `action_masks` holds their
    masks, if there are any. `outcome` holds the reward and the flags terminated and truncated.
    """

    truncates = True
    reports = ("observations", "action_masks", "outcome")

    @property
    def draws(self) -> dict[str, int]:
        return {}

    def start(self, now: Moment) -> tuple[Sight, Tree]:
        return self._sights(now)[1], {}

    def step(self, state: Tree, action: Tensor, now: Moment) -> tuple[Outcome, Tree]:
        reward, terminated, truncated = now.context["outcome"]
        ended = terminated + truncated > 0
        return Outcome(reward, terminated > 0, ended, *self._sights(now)), state

    def _sights(self, now: Moment) -> list[Sight]:
        names = [name for name in ("observations", "action_masks") if name in now.context]
        copies = [now.context[name].clone() for name in names]  # The next step overwrites them.
        return [Sight(*parts) for parts in zip(*copies, strict=True)]
