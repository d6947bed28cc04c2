"""Steps a Gymnasium environment for each run, between the engine's steps."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtd.engine import Runs
from torchtd.experiment.problems import Problem
from torchtd.trees import Tree, choose

log = logging.getLogger(__name__)


class GymRuns:
    def __init__(self, problem: Problem, like: Tensor) -> None:
        self.problem, self.like = problem, like
        self.drivers: list[Any] = []

    def open(self, seeds: list[int]) -> Tree:
        """Make and reset the environments. Returns the inputs that an `External` world reads."""
        from torchtd.envs.gym_bridge import TRAINING, Driver

        assert self.problem.make_env
        self.close()
        self.drivers = [Driver(self.problem.make_env, seed, TRAINING) for seed in seeds]
        self.observations = np.stack([(driver.obs, driver.obs) for driver in self.drivers])
        self.signals = torch.zeros(len(seeds), 3, dtype=self.like.dtype).numpy()
        return self._inputs()

    def close(self) -> None:
        for driver in self.drivers:
            driver.env.close()

    def advance(self, runs: Runs, steps: int, until: int | None) -> None:
        """Take `steps` steps, in which runs that have finished `until` episodes wait."""
        feeds = [runs.feeder(name, x) for name, x in self._shared().items()]
        active = range(len(self.drivers))
        for _ in range(steps):
            if until is not None:
                active = (runs.read("episodes") < until).nonzero()[:, 0].tolist()
                if not active:
                    return
            actions = runs.read("source", "choice", "action").tolist()
            for run in active:
                driver = self.drivers[run]
                self.observations[run, 0], *self.signals[run] = driver.step(actions[run])
                self.observations[run, 1] = driver.obs
            for feed in feeds:
                feed()
            runs.advance(1)

    def snapshot(self) -> list[dict[str, Any]]:
        return [driver.snapshot() for driver in self.drivers]

    def restore(
        self, snapshots: list[dict[str, Any]], runs: Runs, begin: Callable[[Tree], Tree]
    ) -> None:
        """Replay each run's unfinished episode. Where that fails, `begin` a new one."""
        steps = runs.read("step").tolist()
        each = zip(self.drivers, snapshots, steps, strict=True)
        lost = torch.tensor([not driver.restore(*saved) for driver, *saved in each])
        if not lost.any():
            return
        log.warning(
            "The environments of %d runs cannot be restored. Each drops its unfinished episode "
            "and begins a new one, so from here on it differs from an unbroken run.",
            lost.sum(),
        )
        self.observations[:, 1] = [driver.obs for driver in self.drivers]
        old, new = runs.read("source"), begin(self._inputs())
        new["totals"] = old["totals"]
        lost = lost.to(self.like.device)
        source = torch.func.vmap(choose)(lost, new, old)
        runs.write(source, "state", "source")

    def _inputs(self) -> Tree:
        return {name: x.to(self.like.device) for name, x in self._shared().items()}

    def _shared(self) -> Tree:
        """Tensors on the memory that the environments' results are written to."""
        arrays = {"observations": self.observations, "signals": self.signals}
        return {name: torch.from_numpy(x) for name, x in arrays.items()}
