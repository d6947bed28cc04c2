"""A log's transitions (S, A, R, S′), for fitting action values."""

from functools import cached_property

import numpy as np

from torchtd.arrays import Array
from torchtd.offline.log import Log, numbered

_FEW_CELLS = 1000
_MOST_SEEN_ONCE = 0.05
_LEAST_AT_A_DEADLINE = 10


class Steps:
    """The transitions of a log, as indices into its observations.

    Attributes:
        obs, policy: the observation and the target's probabilities for each of the log's rows,
            followed by the final ones of episodes that were cut short.
        after: for each of the log's rows, the position of S′ in `obs`.
        discount: γ for each row, and 0 where the episode terminates.
        rows: the rows that can be used as transitions. One whose S′ is unknown cannot.
    """

    def __init__(self, log: Log, gamma: float, may_add_time: bool) -> None:
        assert log.obs is not None and log.action is not None and log.policy is not None
        self.log, self.obs, self.action, self.policy = log, log.obs, log.action, log.policy
        count, time = len(log.reward), log.time
        self.episode = log.spread(np.arange(len(log.lengths)))
        self.discount, self.after = np.full(count, gamma), np.arange(count) + 1
        self.discount[log.ends[log.terminated]], self.after[log.ends] = 0, log.ends

        broken_off = ~log.terminated & (gamma > 0)
        if log.final_obs is not None and log.final_policy is not None:
            known = ~np.isnan(log.final_policy[:, 0])
            self.after[log.ends[known]] = count + np.arange(known.sum())
            self.obs = np.vstack([self.obs, log.final_obs[known]])
            self.policy = np.vstack([self.policy, log.final_policy[known]])
            time, broken_off = np.concatenate([time, log.lengths[known]]), broken_off & ~known
        usable = np.ones(count, bool)
        usable[log.ends[broken_off]] = False
        # At a time limit, the steps that terminate would be kept and those that go on lost,
        # which would make termination look likelier than it is. So that whole time step goes.
        longest = log.lengths == log.lengths.max()
        if broken_off[longest].mean() > 0.01:
            usable[log.ends[longest]] = False
        self.rows = np.flatnonzero(usable)

        self._observed = self.obs
        if may_add_time and _has_deadline(log):
            self.obs = np.column_stack([self.obs, time])

    @cached_property
    def states(self) -> Array:
        """Each observation's number among the distinct ones."""
        return numbered(self.obs)

    def suit_a_table(self) -> bool:
        """Whether a table of values suits these observations.

        It does if each is one whole number, if they are whole numbers with few distinct
        combinations, or if nearly all of them occur more than once.
        """
        visits = np.bincount(
            self.states if self.obs is self._observed else numbered(self._observed)
        )
        few = self._observed.shape[1] == 1 or len(visits) * self.policy.shape[1] <= _FEW_CELLS
        whole = not (self._observed % 1).any()
        return (whole and few) or int(np.sum(visits == 1)) <= _MOST_SEEN_ONCE * len(self.obs)


def _has_deadline(log: Log) -> bool:
    """Whether episodes terminate by the clock, so that a state's value depends on the time.

    Ends that come by chance get rarer with length. A deadline piles them up at the longest.
    """
    longest = log.lengths.max()
    ends = np.bincount(log.lengths[log.terminated], minlength=longest + 1)
    everyone = log.terminated[log.lengths == longest].all()
    piled_up = ends[-1] >= _LEAST_AT_A_DEADLINE and ends[-1] >= 2 * ends[-2]
    return bool(longest > 1 and everyone and piled_up)
