"""A table of action values, solved exactly on the transitions that a log holds."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from torchtd.arrays import Array
from torchtd.exact.markov import discounted_sum
from torchtd.offline.steps import Steps


class TabularModel:
    """The target policy's Markov chain over the pairs of a state and an action that were logged.

    Its values are the fixed point of TD(0), and of LSTD, with a table. The chain is sparse, so
    the cost follows the size of the log and not that of the table.
    """

    def __init__(self, steps: Steps) -> None:
        self.steps, rows, actions = steps, steps.rows, steps.policy.shape[1]
        self._shape = (steps.states.max() + 1, actions)
        cells = steps.states[rows] * actions + steps.action[rows]
        self._pairs, self._pair_of_row = np.unique(cells, return_inverse=True)
        self._onward = self._choices(steps.after[rows], steps.discount[rows])

    def action_values(self, weights: Array) -> Array:
        """`[states, actions]`, when each episode counts as `weights` says. Unknown values are 0."""
        averaging = self._averaging(weights)
        chain, _ = _without_endless_loops(averaging @ self._onward)
        q = np.zeros(self._shape)
        q.flat[self._pairs] = discounted_sum(
            chain, averaging @ self.steps.log.reward[self.steps.rows]
        )
        return q

    def chance_of_unseen(self) -> float:
        """The target's discounted chance of taking an action that was never logged in its state,
        or of entering a loop whose way out was never logged."""
        steps, log = self.steps, self.steps.log
        averaging = self._averaging(np.ones(len(log.lengths)))
        chain, endless = _without_endless_loops(averaging @ self._onward)
        leaving = averaging @ (steps.discount[steps.rows] - self._onward.sum(1)) + endless
        first = self._choices(log.starts, np.ones(len(log.starts)))
        chance = 1 - first.sum(1) + first @ discounted_sum(chain, leaving)
        return round(float(chance.mean()), 9)

    def _choices(self, at: Array, scale: Array) -> Any:
        """`[len(at), pairs]`: the target's chance of each logged pair at these observations."""
        row, action = np.nonzero(self.steps.policy[at])
        pair_of_cell = np.full(self._shape, -1)
        pair_of_cell.flat[self._pairs] = np.arange(len(self._pairs))
        pair = pair_of_cell[self.steps.states[at[row]], action]
        chance = scale[row] * self.steps.policy[at[row], action]
        kept = (pair >= 0) & (chance > 0)
        return sparse.csr_array(
            (chance[kept], (row[kept], pair[kept])), (len(at), len(self._pairs))
        )

    def _averaging(self, weights: Array) -> Any:
        """`[pairs, transitions]`: the weighted mean over each pair's transitions."""
        weight = weights[self.steps.episode[self.steps.rows]]
        totals = np.bincount(self._pair_of_row, weight)[self._pair_of_row]
        shares = np.divide(weight, totals, out=np.zeros(len(weight)), where=totals > 0)
        return sparse.csr_array((shares, (self._pair_of_row, np.arange(len(shares)))))


def _without_endless_loops(chain: Any) -> tuple[Any, Array]:
    """Cut the loops that the chain never leaves, which with γ = 1 have no finite value.

    Returns the chain with the pairs in those loops made dead ends, and a flag for each pair that
    says whether it is one of them.
    """
    count, label = csgraph.connected_components(chain, connection="strong")
    entries = chain.tocoo()
    within = label[entries.row] == label[entries.col]
    staying = np.bincount(entries.row[within], entries.data[within], len(label))
    endless = (np.bincount(label, staying < 1 - 1e-9, count) == 0)[label]
    return sparse.diags_array(1.0 - endless) @ chain, endless
