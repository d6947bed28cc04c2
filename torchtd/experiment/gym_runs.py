"""Steps a Gymnasium environment for each run, between the engine's steps."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtd.building.problems import Problem
from torchtd.engine import Runs
from torchtd.envs import gym_saving
from torchtd.envs.global_generators import restored_afterwards
from torchtd.envs.gym_bridge import TRAINING, Driver, Origin
from torchtd.envs.gym_saving import Restored
from torchtd.errors import InputError
from torchtd.trees import Tree, choose

log = logging.getLogger(__name__)


class GymRuns:
    """The environments of training: `num_envs` for each run, one run after another.

    Attributes:
        masks: whether actions keep to the environment's masks.
        origin: the `Origin` of the environment in which the evaluated policy was trained, if that
            policy is a trained agent.
        begin: a function from the environments' inputs to the state that the runs' sources of
            experience have at an episode's start.
    """

    begin: Callable[[Tree], Tree]

    def __init__(
        self, problem: Problem, like: Tensor, num_envs: int, origin: Origin | None
    ) -> None:
        assert problem.gym
        if num_envs > 1 and problem.gym.exclusive:
            raise InputError(
                f"Only one {problem.gym.name} can be open at a time, so num_envs must be 1."
            )
        self.problem, self.like, self.num_envs, self.origin = problem, like, num_envs, origin
        self.masks = problem.gym.masks
        self.drivers: list[Driver] = []

    def blank(self, runs: int) -> Tree:
        """Inputs that an `External` world can read, before any environment is made."""
        assert self.problem.adapter
        spaces, count = self.problem.spaces, runs * self.num_envs
        self.observations = np.zeros((count, 2, *spaces.low.shape), self.problem.adapter.dtype)
        self.allowed = np.ones((count, 2, spaces.num_actions), np.uint8)
        self.outcome = torch.zeros(count, 3, dtype=self.like.dtype).numpy()
        return self._inputs()

    def open(self, seeds: list[int]) -> Tree:
        """Make and reset the environments, and return the first inputs."""
        self.close()
        self.blank(len(seeds))
        for seed in seeds:
            self.drivers.append(first := self.driver(seed))
            for i in range(1, self.num_envs):  # They share any layout that the first one drew.
                make = self.problem.make_env
                self.drivers.append(
                    Driver(make, seed, TRAINING, i, masks=self.masks, origin=first.origin)
                )
        return self._onward_inputs()

    def driver(self, seed: int) -> Driver:
        return Driver(self.problem.make_env, seed, TRAINING, masks=self.masks, origin=self.origin)

    def close(self) -> None:
        while self.drivers:
            self.drivers.pop().close()

    def advance(self, runs: Runs, steps: int, until: int | None) -> None:
        """Take `steps` steps, in which runs that have finished `until` episodes wait."""
        with restored_afterwards():
            runs.advance_fed(steps, partial(self._feeder, until, self._shared()))

    def _feeder(
        self, until: int | None, shared: Tree, runs: range, leaf: Callable[..., Tensor]
    ) -> Callable[[], bool]:
        """A function that takes these runs' actions, and tells the runs what happened."""
        actions = leaf("state", "source", "choice", "action")
        episodes = None if until is None else leaf("state", "episodes")
        copies = [(leaf("context", name), x[runs.start : runs.stop]) for name, x in shared.items()]
        first = runs.start * self.num_envs

        def feed() -> bool:
            active = list(enumerate(actions.flatten().tolist(), first))
            if episodes is not None and until is not None:
                unfinished = (episodes < until).repeat_interleave(self.num_envs).tolist()
                active = list(compress(active, unfinished))
            for i, action in active:
                driver = self.drivers[i]
                self.observations[i, 0], *self.outcome[i] = driver.step(action)
                self.allowed[i, 0] = 1 if driver.reached_mask is None else driver.reached_mask
                self._show(i)
            for theirs, ours in copies:
                theirs.copy_(ours)
            return bool(active)

        return feed

    def snapshot(self) -> list[dict[str, Any]]:
        return [gym_saving.snapshot(driver) for driver in self.drivers]

    def restore(self, snapshots: list[dict[str, Any]], runs: Runs) -> None:
        outcomes = Counter(self.put_back(snapshots, runs, by_playing=False))
        if count := outcomes[Restored.NOT]:
            log.warning(
                "%d environments cannot be restored. Each drops its unfinished episode "
                "and begins a new one, so from here on it differs from an unbroken run.",
                count,
            )
        if count := outcomes[Restored.AS_FAR_AS_SEEN]:
            hidden = ", ".join(snapshots[0]["hidden"][:3])
            log.warning(
                "%d environments show the observations that they were saved at, but "
                "part of their state cannot be restored or compared%s. So from here on they may "
                "differ from an unbroken run.",
                count,
                f": {hidden}" if hidden else "",
            )

    def put_back(
        self, snapshots: list[dict[str, Any]], runs: Runs, by_playing: bool
    ) -> list[Restored]:
        """Restore each environment to its snapshot. One that cannot be begins a new episode."""
        steps = runs.read("step").repeat_interleave(self.num_envs).tolist()
        each = zip(self.drivers, snapshots, steps, strict=True)
        outcomes = [gym_saving.restore(*own, by_playing) for own in each]
        lost = torch.tensor([x is Restored.NOT for x in outcomes], device=self.like.device)
        if lost.any():
            old, new = runs.read("source"), self.begin(self._onward_inputs())
            new["totals"] = old["totals"]
            pick = torch.func.vmap(choose if self.num_envs == 1 else torch.func.vmap(choose))
            runs.write(pick(self._by_run(lost), new, old), "state", "source")
        return outcomes

    def _by_run(self, x: Tensor) -> Tensor:
        """From `[environments, ...]` to `[runs, num_envs, ...]`. One environment has no axis."""
        return x if self.num_envs == 1 else x.unflatten(0, (-1, self.num_envs))

    def _show(self, i: int) -> None:
        driver = self.drivers[i]
        self.observations[i, 1] = driver.obs
        self.allowed[i, 1] = 1 if driver.mask is None else driver.mask

    def _onward_inputs(self) -> Tree:
        for i in range(len(self.drivers)):
            self._show(i)
        return self._inputs()

    def _inputs(self) -> Tree:
        return {name: x.to(self.like.device) for name, x in self._shared().items()}

    def _shared(self) -> Tree:
        """Tensors on the memory that the environments' results are written to."""
        arrays = {"observations": self.observations, "outcome": self.outcome}
        if self.masks:
            arrays["action_masks"] = self.allowed
        return {name: self._by_run(torch.from_numpy(x)) for name, x in arrays.items()}
