"""A test set from a Gymnasium environment."""

from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from torchtd.building.problems import Problem
from torchtd.envs.global_generators import restored_afterwards
from torchtd.envs.gym_bridge import Driver, Origin, stream_seed
from torchtd.envs.gym_state import keeps_statistics
from torchtd.meters import playouts
from torchtd.meters.playouts import Clock, FixedPolicy, TestSet, Unavailable

_STEPS_A_SECOND, _PLAYOUTS, _FEWEST_STATES, _STREAM = 3000, 4, 16, 4


class GymPlayouts:
    """Gathers test states one after another, with playouts from each.

    Its budget is `_STEPS_A_SECOND` steps for each second that the clock allows.

    A state is copied by playing its episode again, with the same seed and actions. If that does not
    lead back to it, the environment cannot be copied. Each state then gets the one return that its
    own episode goes on to earn.
    """

    def __init__(self, problem: Problem, like: Tensor, origin: Origin | None, clock: Clock) -> None:
        self.problem, self.like, self.origin, self.clock = problem, like, origin, clock
        self.rng = np.random.default_rng(0)

    def test_set(self, behavior: FixedPolicy, target: FixedPolicy) -> TestSet:
        gym = self.problem.gym
        assert gym
        self.behavior, self.target = behavior, target
        # A playout must not stop at the time limit, so that is left to `_episode`.
        self.driver = Driver(lambda: gym.make(0), 0, _STREAM, masks=gym.masks, origin=self.origin)
        with closing(self.driver), restored_afterwards(), torch.inference_mode():
            if not self.origin and (
                self.driver.built_at_random or keeps_statistics(self.driver.env)
            ):
                raise Unavailable("each run's environment has a layout or statistics of its own")
            rows = self._gather(copies=True) or self._gather(copies=False)
        obs, weight, returns = map(np.array, zip(*rows, strict=True))
        return TestSet(*map(torch.from_numpy, (obs, weight / weight.sum(), returns)))

    def _gather(self, copies: bool) -> list[tuple[np.ndarray, float, list[float]]]:
        """Each state's observation, weight and returns. It is empty if a copy fails."""
        rows: list[tuple[np.ndarray, float, list[float]]] = []
        end = self.driver.steps + _STEPS_A_SECOND * self.clock.seconds
        while len(rows) < playouts.STATES and (
            self.driver.steps < end or len(rows) < _FEWEST_STATES
        ):
            seed = stream_seed(_STREAM, len(rows))
            seen, actions = self._episode(seed)
            step = int(self.rng.integers(len(actions)))
            if not copies:
                while len(self._episode(self._fresh_seed(), step)[1]) < step or self.ended:
                    continue
                rows.append((self.driver.obs.copy(), len(actions), [self._return()]))
                continue
            returns = []
            for _ in range(_PLAYOUTS):
                self.driver.reset(seed)
                for action in actions[:step]:
                    self.driver.step(action)
                if len(self.driver.actions) != step or not np.array_equal(
                    self.driver.obs, seen[step]
                ):
                    return []
                self.driver.reseed(self._fresh_seed())
                returns.append(self._return())
            rows.append((seen[step], len(actions), returns))
        return rows

    def _episode(self, seed: int, steps: int | None = None) -> tuple[list[np.ndarray], list[int]]:
        """The behaviour's observations and actions, to the episode's end or for so many steps."""
        limit = min(self.problem.time_limit or playouts.LONGEST_VISIT, playouts.LONGEST_VISIT)
        self.driver.reset(seed)
        seen, actions, self.ended = [], list[int](), False
        while not self.ended and len(actions) < (limit if steps is None else steps):
            seen.append(self.driver.obs.copy())
            actions.append(self._action(self.behavior))
            self.ended = any(self.driver.step(actions[-1])[2:])
        return seen, actions

    def _return(self) -> float:
        total, gamma = 0.0, self.problem.gamma
        for step in range(playouts.LONGEST_PLAYOUT):
            _, reward, terminated, truncated = self.driver.step(self._action(self.target))
            total += gamma**step * reward
            if terminated or step + 1 >= playouts.horizon(gamma):
                return total
            if truncated:
                raise Unavailable("the environment cuts its own episodes short")
        raise playouts.endless()

    def _action(self, policy: FixedPolicy) -> int:
        self.clock.check()
        obs, mask = (
            x if x is None else torch.from_numpy(x[None]).to(self.like.device)
            for x in (self.driver.obs, self.driver.mask)
        )
        assert obs is not None
        shares = policy(obs, None, mask)[0].numpy(force=True).cumsum()
        return int(shares.searchsorted(self.rng.random() * shares[-1], "right"))

    def _fresh_seed(self) -> int:
        return int(self.rng.integers(2**31))
