"""A checked log: each episode's steps in order, one episode after another, with no padding."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import polars as pl

from torchtd.arrays import Array


@dataclass(frozen=True, eq=False)
class Log:
    """The steps of all the episodes, as flat arrays.

    `lengths`, `terminated`, `final_obs` and `final_policy` have an entry for each episode. The
    other arrays have one for each step.

    Attributes:
        policy: the target policy's probability of every action, where that is known. `obs`
            and `action` come with it.
        missed: the target's probability of taking an action that the log never shows.
        final_obs, final_policy: for an episode that was cut short, the observation that its last
            step led to, and the target policy there. They are NaN where the log does not tell.
    """

    lengths: Array
    terminated: Array
    reward: Array
    log_ratio: Array
    obs: Array | None = None
    action: Array | None = None
    policy: Array | None = None
    missed: Array | None = None
    final_obs: Array | None = None
    final_policy: Array | None = None

    @cached_property
    def starts(self) -> Array:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def ends(self) -> Array:
        """Each episode's last row."""
        return self.lengths.cumsum() - 1

    @cached_property
    def time(self) -> Array:
        return np.arange(len(self.reward)) - self.spread(self.starts)

    def spread(self, by_episode: Array) -> Array:
        """Repeat each episode's entry for each of its steps."""
        return np.repeat(by_episode, self.lengths)

    def totals(self, by_step: Array) -> Array:
        return np.add.reduceat(by_step, self.starts)

    def running_totals(self, by_step: Array) -> Array:
        total = by_step.cumsum()
        return total - self.spread(total[self.starts] - by_step[self.starts])

    def take(self, episodes: Array) -> "Log":
        lengths = self.lengths[episodes]
        shift = self.starts[episodes] - (lengths.cumsum() - lengths)
        rows = np.arange(lengths.sum()) + np.repeat(shift, lengths)
        by_episode = ("lengths", "terminated", "final_obs", "final_policy")
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return Log(
            **{
                name: x[episodes if name in by_episode else rows]
                for name, x in arrays.items()
                if x is not None
            }
        )

    def shuffled(self, seed: int) -> "Log":
        """The log with its episodes in a random order.

        The order depends on the seed and the episodes' content, and not on their names or their
        places in the file.
        """
        by_step = self.reward + np.pi * self.log_ratio.clip(-50)
        if self.obs is not None:
            by_step = by_step + self.obs @ np.sin(1 + np.arange(self.obs.shape[1])) + self.action
        content = (
            self.totals((by_step + np.e) * np.sin(1 + self.time))
            - np.euler_gamma * ~self.terminated
        )
        if self.final_obs is not None:
            content += np.nansum(self.final_obs * np.cos(1 + np.arange(self.final_obs.shape[1])), 1)
        order = np.argsort(content, kind="stable")
        return self.take(np.random.default_rng(seed).permutation(order))


def numbered(rows: Array) -> Array:
    """Each row's number among the distinct rows of a matrix, counted from 0."""
    hashes = pl.Series(rows + 0.0).hash()  # Adding zero turns −0 into 0.
    return hashes.rank("dense").to_numpy().astype(int) - 1
