"""Updates that touch only the active features' weights."""

import torch
from torch import Tensor

from torchtd.transition import Transition
from torchtd.trees import Tree, Write, tree_map


class ActiveRows:
    """The rows of a `SparseLinear` that a batch reads, as a small table of their own.

    The usual loss and optimizer run on that table, and the result is written back. This is
    exact when a weight with no gradient stays put. Observations are `[B, active]` indices in
    which each column, like a tiling, has a range of its own; so only within a column can a row
    repeat. All its uses are pointed at one copy, where their gradients add up.
    """

    def __init__(self, batch: Transition) -> None:
        rows = torch.cat([batch.obs, batch.next_obs])
        count, active = rows.shape
        order = torch.arange(count, device=rows.device)[:, None, None]
        first_use = torch.where(rows[:, None] == rows, order, count).amin(0)
        local = first_use * active + torch.arange(active, device=rows.device)
        self.rows, self.local = rows.flatten(), local.flatten()
        obs, next_obs = local.chunk(2)
        self.batch = batch._replace(obs=obs, next_obs=next_obs)

    def gather(self, tables: Tree) -> Tree:
        """The active rows of each table. Scalars pass through."""
        gathered: Tree = tree_map(lambda x: x[self.rows] if x.dim() else x, tables)
        return gathered

    def scatter(self, gathered: Tree) -> Tree:
        def write(x: Tensor) -> Tensor | Write:
            return Write(self.rows, x[self.local]) if x.dim() else x

        written: Tree = tree_map(write, gathered)
        return written
