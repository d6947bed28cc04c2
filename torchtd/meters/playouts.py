"""Estimates true values without a model, by playouts.

A *playout* follows the target policy from a state and adds up the discounted rewards. The states
are drawn from those that the behaviour policy visits.
"""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchtd.engine import over_runs
from torchtd.envs.task import Task
from torchtd.policies import sample
from torchtd.trees import tree_map

STATES, PLAYOUTS = 1024, 8
LONGEST_VISIT, LONGEST_PLAYOUT = 1000, 2000
"""The most steps of an episode that states are drawn from, and the most steps of a playout."""
NEGLIGIBLE = 1e-3
"""A playout ends once the discount has fallen this far."""

type FixedPolicy = Callable[[Tensor, Any, Tensor | None], Tensor]
"""From raw observations, action values that it ignores, and any masks, to probabilities."""


class Unavailable(Exception):
    """There can be no test set. The message is a clause that says why."""


class TooSlow(Unavailable):
    """The time for making one has run out."""


class TestSet(NamedTuple):
    """States, with their values.

    Attributes:
        obs: their raw observations.
        weight: how much each counts. These sum to 1.
        returns: `[states, playouts]`.
    """

    obs: Tensor
    weight: Tensor
    returns: Tensor

    @property
    def noise(self) -> Tensor:
        """The variance of each state's mean return. One playout cannot show it."""
        playouts = self.returns.shape[1]
        return self.returns.var(1) / playouts if playouts > 1 else 0 * self.weight

    def errors(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The RMSVE of `[runs, states]`, and its standard error.

        A squared difference from a mean return is too large by that mean's variance, which is
        taken off. What is left varies with the states and playouts that were drawn.
        """
        squares = (values - self.returns.mean(1)).square() - self.noise
        mean = squares @ self.weight
        spread = ((squares - mean[:, None]).square() @ self.weight.square()).sqrt()
        root = mean.clamp(min=0).sqrt()
        above, below = ((root.square() + x).clamp(min=0).sqrt() for x in (spread, -spread))
        return root, torch.maximum(above - root, root - below)

    def spread(self) -> float:
        """The standard deviation of the true values, which is the best constant's RMSVE."""
        mean = self.weight @ self.returns.mean(1)
        return float(self.errors(mean.expand(1, len(self.weight)))[0])


class Clock:
    """A time limit, counted in processor time so that a busy machine does not use it up."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.end = seconds, time.process_time() + seconds

    def check(self) -> None:
        if time.process_time() > self.end:
            raise TooSlow(f"its playouts take longer than eval.playout_seconds={self.seconds:g}")


def horizon(gamma: float) -> float:
    """The steps after which rewards no longer count."""
    return math.log(NEGLIGIBLE) / math.log(max(gamma, NEGLIGIBLE)) if gamma < 1 else math.inf


def endless() -> Unavailable:
    return Unavailable(
        f"the target policy's playouts do not end within {LONGEST_PLAYOUT:,} steps. A smaller "
        "env.gamma would end them"
    )


class TaskPlayouts:
    """Plays many episodes of a task side by side. Its random numbers are always the same."""

    def __init__(self, task: Task, like: Tensor, clock: Clock) -> None:
        self.task, self.like, self.clock = task, like, clock
        self.generator = torch.Generator().manual_seed(0)

    def test_set(
        self, behavior: FixedPolicy, target: FixedPolicy, gamma: float, time_limit: int | None
    ) -> TestSet:
        states, lengths = self._visited(behavior, min(time_limit or math.inf, LONGEST_VISIT))
        each = tree_map(lambda x: x.repeat_interleave(PLAYOUTS, 0), states)
        returns = self._returns(each, target, gamma).view(STATES, PLAYOUTS)
        obs = over_runs(self.task.observe, states)
        return TestSet(obs.cpu(), (lengths / lengths.sum()).cpu(), returns.cpu())

    def _visited(self, behavior: FixedPolicy, steps: Any) -> tuple[Any, Tensor]:
        """Draw one state from each of the behaviour's episodes, and return them with the lengths.

        All the steps of an episode are equally likely. Weighted by their episodes' lengths, the
        states are distributed as the behaviour's visits are.
        """
        at = over_runs(self.task.reset, self._uniform(STATES, self.task.reset_draws))
        kept, playing = tree_map(torch.clone, at), torch.arange(STATES, device=self.like.device)
        lengths = self.like.new_zeros(STATES, dtype=torch.float64)
        for step in range(1, steps + 1):
            taken = self._uniform(len(playing), 1)[:, 0] < 1 / step
            tree_map(lambda old, x: old.index_put_((playing[taken],), x[taken]), kept, at)  # noqa: B023
            lengths[playing] = step
            at, _, goes_on = self._step(at, behavior)
            if not len(playing := playing[goes_on]):
                break
        return kept, lengths

    def _returns(self, at: Any, target: FixedPolicy, gamma: float) -> Tensor:
        returns = self.like.new_zeros(STATES * PLAYOUTS, dtype=torch.float64)
        playing = torch.arange(len(returns), device=self.like.device)
        for step in range(LONGEST_PLAYOUT):
            at, reward, goes_on = self._step(at, target)
            returns[playing] += gamma**step * reward
            if not len(playing := playing[goes_on]) or step + 1 >= horizon(gamma):
                return returns
        raise endless()

    def _step(self, at: Any, policy: FixedPolicy) -> tuple[Any, Tensor, Tensor]:
        """Take one step in every episode.

        Returns the next states of the episodes that go on, the rewards of all the episodes, and a
        flag for each that says whether it goes on.
        """
        self.clock.check()
        probabilities = policy(over_runs(self.task.observe, at), None, None)
        draws = self._uniform(len(probabilities), 1 + self.task.step_draws)

        def step(*arguments: Any) -> dict[int, Any]:
            return dict(enumerate(self.task.step(*arguments)))

        action = sample(probabilities, draws[:, 0])
        at, reward, terminated = over_runs(step, at, action, draws[:, 1:]).values()
        if terminated.any():
            at = tree_map(lambda x: x[~terminated], at)
        return at, reward, ~terminated

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float32).to(self.like)
