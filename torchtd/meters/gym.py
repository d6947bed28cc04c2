"""Evaluation on Gymnasium, in environments that are apart from those of training."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from torchtd.arrays import Array
from torchtd.building.assembly import Assembly
from torchtd.engine import Runs
from torchtd.envs import gym_saving
from torchtd.envs.global_generators import restored_afterwards
from torchtd.envs.gym_bridge import EVALUATION, Driver, stream_seed
from torchtd.envs.gym_saving import Restored
from torchtd.envs.gym_state import freeze_statistics
from torchtd.experiment.gym_runs import GymRuns
from torchtd.meters.base import Meter, Point
from torchtd.meters.control import (
    EVAL_RETURN,
    START_VALUE,
    episode_cap,
    final_episodes,
    greedy_metrics,
)
from torchtd.meters.readout import Readout
from torchtd.policies import greedy, masked, sample
from torchtd.trees import Tree

log = logging.getLogger(__name__)

_STEPS_PER_ENVIRONMENT = 500
"""One more environment is made for this many steps between points. They share each call of the
network."""


class _Evaluating(Meter):
    """Keeps a few environments, which all the runs use in turn."""

    def __init__(self, assembly: Assembly, seeds: list[int], gym: GymRuns, width: int) -> None:
        self.assembly, self.seeds, self.gym, self.width = assembly, seeds, gym, width
        self.readout, self.borrowing, self.warned = Readout(assembly), False, False
        self.drivers: list[Driver] = []

    def close(self) -> None:
        while self.drivers:
            self.drivers.pop().close()

    @contextmanager
    def like_training(self, run: int, runs: Runs) -> Iterator[list[Driver]]:
        """Provide evaluation environments that match this run's training environment.

        They have its layout and its wrappers' statistics. If no second environment can be opened,
        the training environment itself is provided. Afterwards it is brought back to where it was,
        by playing its unfinished episode again.
        """
        training = self.gym.drivers[run * self.gym.num_envs]
        if training.built_at_random and self.drivers and self.drivers[0].origin != training.origin:
            self.close()
        while len(self.drivers) < self.width and not self.borrowing:
            try:
                self.drivers.append(self.gym.driver(self.seeds[run]))
            except Exception as error:  # Its constructor or its reset may raise anything.
                if self.drivers:
                    self.width = len(self.drivers)
                    break
                log.info(
                    "Evaluating in the environment of training, as there is no other. %s", error
                )
                self.borrowing = True
        with restored_afterwards(), torch.inference_mode():
            saved = self.gym.snapshot() if self.borrowing else None
            for driver in self.drivers:
                gym_saving.imitate(driver, training)
                freeze_statistics(driver.env)
            yield self.drivers or [training]
        if saved and self.gym.put_back(saved, runs, by_playing=True) != [Restored.EXACTLY]:
            if not self.warned:
                log.warning(
                    "The environment cannot be brought back exactly after an evaluation, so "
                    "evaluating changes training. eval.episodes=0 turns it off."
                )
            self.warned = True

    def values(self, weights: Tree, drivers: list[Driver]) -> torch.Tensor:
        obs = torch.from_numpy(np.stack([driver.obs for driver in drivers]))
        return self.readout.values(weights, obs.to(self.assembly.like.device))


class GreedyGym(_Evaluating):
    """The mean return of greedy episodes, which are fresh at each point."""

    about = EVAL_RETURN

    def __init__(self, assembly: Assembly, seeds: list[int], gym: GymRuns) -> None:
        setting = assembly.setting
        self.cap, self.episodes = episode_cap(assembly), setting.eval.episodes
        between = setting.eval_every * (self.cap if setting.episodes else 1)
        width = min(self.episodes, 1 + between // _STEPS_PER_ENVIRONMENT, 10)
        super().__init__(assembly, seeds, gym, width)

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        means = []
        for run, seed in enumerate(self.seeds):
            own, keys = {name: w[run] for name, w in weights.items()}, (seed, EVALUATION, point.at)
            with self.like_training(run, runs) as drivers:
                totals = self._play(own, drivers, keys, range(count := self.episodes))
                if point.last:
                    count = final_episodes(self.assembly, totals[2] / self.episodes)
                    totals += self._play(own, drivers, keys, range(self.episodes, count))
            means.append(totals[:2] / count)
        return greedy_metrics(self.assembly, *np.array(means).T)

    def _play(
        self, weights: Tree, drivers: list[Driver], keys: tuple[int, ...], episodes: range
    ) -> Array:
        """The episodes' summed returns, excesses (see `greedy_episodes`) and steps. Each
        environment plays a fixed share of them, so that short ones are not favoured."""
        share, more = divmod(len(episodes), len(drivers))
        left = {d: share + (i < more) for i, d in enumerate(drivers) if share + (i < more)}
        for driver, episode in zip(left, episodes, strict=False):
            driver.reset(stream_seed(*keys, episode))
        ties, total, excess, steps = np.random.default_rng([*keys, episodes.start]), 0.0, 0.0, 0
        while playing := [driver for driver, count in left.items() if count]:
            q = self.values(weights, playing)
            if any(driver.mask is not None for driver in playing):
                every = np.ones(q.shape[1], bool)
                masks: Any = np.stack([every if d.mask is None else d.mask for d in playing])
                q = masked(q.nan_to_num(), torch.from_numpy(masks).to(q.device))
            actions = sample(greedy(q), q.new_tensor(ties.random(len(q)))).tolist()
            for driver, action, value in zip(playing, actions, q.amax(1).tolist(), strict=True):
                age = len(driver.actions)
                _, reward, *ends = driver.step(action)
                if capped := len(driver.actions) >= self.cap:
                    driver.reset()
                rest = value if (capped or ends[1]) and not ends[0] else reward
                excess += (0 if age else value) - self.assembly.problem.gamma**age * rest
                total, steps = total + reward, steps + 1
                left[driver] -= any(ends) or capped
        return np.array([total, excess, steps])


class GymStartValue(_Evaluating):
    """The value of one start state, the same at every point."""

    about = START_VALUE

    def __init__(self, assembly: Assembly, seeds: list[int], gym: GymRuns) -> None:
        super().__init__(assembly, seeds, gym, 1)

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        values = []
        for run, seed in enumerate(self.seeds):
            with self.like_training(run, runs) as drivers:
                drivers[0].reset(stream_seed(seed, EVALUATION, 0))
                values.append(self.values({k: w[run] for k, w in weights.items()}, drivers).item())
        return {"start_value": np.array(values)}
