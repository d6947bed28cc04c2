"""Which weights an update touches: all of them, or only those of the active features."""

import torch
from torch import Tensor

from torchtd.transition import Transition
from torchtd.trees import Tree, Write, leaves, tree_map


class AllRows:
    """The usual case, in which an update may move every weight."""

    def gather(self, tables: Tree) -> Tree:
        """The part of each tensor that the update moves."""
        return tables

    def complete(self, gathered: Tree, tables: Tree) -> Tree:
        """The weights that the loss runs with: the gathered ones, and any that it only reads."""
        return gathered

    def merge(self, gradient: Tensor) -> Tensor:
        return gradient

    def squared_norm(self, gradients: Tree) -> Tensor:
        return torch.stack([x.square().sum() for x in leaves(gradients)]).sum()

    def scatter(self, gathered: Tree) -> Tree:
        return gathered


class ActiveRows(AllRows):
    """Narrows an update to the rows of a `SparseLinear` that its batch reads.

    Those rows are gathered into a small table, with one copy of a row for each time it is read.

    The usual loss and optimizer run on that table, and the result is written back. This is
    exact when a weight with no gradient stays put. Observations are `[B, active]` indices.

    Args:
        onward: whether the rows of S′ can have a gradient. If not, they are only read.
        disjoint: whether each column of indices, like a tiling, has a range of its own. A row
            can then repeat only within a column, which is quicker to find.
    """

    def __init__(self, batch: Transition, onward: bool, disjoint: bool) -> None:
        rows = torch.cat([batch.obs, batch.next_obs])
        moving = rows if onward else batch.obs
        self.moving = moving if disjoint else moving.reshape(-1, 1)
        self.still = None if onward else batch.next_obs
        obs, next_obs = torch.arange(rows.numel(), device=rows.device).view(rows.shape).chunk(2)
        self.batch = batch._replace(obs=obs, next_obs=next_obs)

    def gather(self, tables: Tree) -> Tree:
        """The rows of each tensor that the update moves. A scalar is returned as it is."""
        return tree_map(lambda x: x[self.moving.flatten()] if x.dim() else x, tables)

    def complete(self, gathered: Tree, tables: Tree) -> Tree:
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

    def squared_norm(self, gradients: Tree) -> Tensor:
        """The squared norm of gradients that `merge` made, with each row counted once."""
        copies = (self.moving[:, None] == self.moving).sum(1).reshape(-1, 1)
        return torch.stack([(x.square() / copies).sum() for x in leaves(gradients)]).sum()

    def scatter(self, gathered: Tree) -> Tree:
        rows = self.moving.flatten()
        return tree_map(lambda x: Write(rows, x) if x.dim() else x, gathered)
