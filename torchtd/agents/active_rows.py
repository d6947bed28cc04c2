"""Updates that touch only the active features' weights."""

import torch
from torch import Tensor

from torchtd.transition import Transition
from torchtd.trees import Tree, Write, tree_map


class ActiveRows:
    """The rows of a `SparseLinear` that a batch reads, as a small table with a copy for each use.

    The usual loss and optimizer run on that table, and the result is written back. This is
    exact when a weight with no gradient stays put. Observations are `[B, active]` indices in
    which each column, like a tiling, has a range of its own; so only within a column can a row
    repeat.

    Args:
        onward: whether the rows of S′ can have a gradient. If not, they are only read.
    """

    def __init__(self, batch: Transition, onward: bool) -> None:
        rows = torch.cat([batch.obs, batch.next_obs])
        self.moving = rows if onward else batch.obs
        self.still = None if onward else batch.next_obs
        obs, next_obs = torch.arange(rows.numel(), device=rows.device).view(rows.shape).chunk(2)
        self.batch = batch._replace(obs=obs, next_obs=next_obs)

    def gather(self, tables: Tree) -> Tree:
        """The rows of each table that the update moves. Scalars pass through."""
        gathered: Tree = tree_map(lambda x: x[self.moving.flatten()] if x.dim() else x, tables)
        return gathered

    def complete(self, gathered: Tree, tables: Tree) -> Tree:
        """The small tables that `batch` refers to."""
        if self.still is None:
            return gathered
        still = {name: tables[name][self.still].flatten(0, 1) for name in gathered}
        return {name: torch.cat([x, still[name]]) for name, x in gathered.items()}

    def merge(self, gradient: Tensor) -> Tensor:
        """Give each copy of a row the gradient of all its copies, so that they stay equal."""
        if len(self.moving) == 1:
            return gradient
        same = self.moving[:, None] == self.moving
        by_use = gradient.unflatten(0, self.moving.shape)
        return torch.where(same[..., None], by_use, 0).sum(1).flatten(0, 1)

    def scatter(self, gathered: Tree) -> Tree:
        rows = self.moving.flatten()
        written: Tree = tree_map(lambda x: Write(rows, x) if x.dim() else x, gathered)
        return written
