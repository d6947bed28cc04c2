"""Table look-ups and categorical draws that compile to vector instructions.

Indices are floats: generated code handles them faster than integers, and they are exact for
tables of up to `MAX_ROWS` rows.
"""

import numpy as np
import torch
from torch import Tensor

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.functional import per_row

MAX_ROWS = 2**24
_SHORT = 16


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for one index. In a short table a masked sum is faster than a gather."""
    if len(table) == 1:
        return table[0]
    if len(table) > _SHORT:
        return table[index.long()[None]][0]
    rows = torch.arange(len(table), dtype=index.dtype, device=index.device)
    return per_row((rows == index).to(table.dtype), table).sum(0)


def column(values: Array, like: Tensor) -> Tensor:
    """`values` as a table for `lookup`. If they are all the same, it has a single row."""
    same = (values == values[0]).all()
    return like.new_tensor(np.asarray(values[:1] if same else values, float))


class Categorical:
    """One distribution for each group, over that group's entries in a flat list.

    Args:
        group: each entry's group, in ascending order.
        prob: each entry's probability within its group.
        columns: what else is known about each entry.
        like: a tensor of the dtype and device to work in.
    """

    def __init__(self, group: Array, prob: Array, columns: dict[str, Array], like: Tensor) -> None:
        if len(group) > MAX_ROWS:
            raise InputError(f"{len(group):,} transitions are too many: the limit is {MAX_ROWS:,}")
        sizes = np.bincount(group)
        if (sizes == sizes[0]).all():
            by_group = [x.reshape(len(sizes), -1) for x in (prob, *columns.values())]
            if all((x == x[0]).all() for x in by_group):  # The group makes no difference.
                group, prob, sizes = group[: sizes[0]], prob[: sizes[0]], sizes[:1]
                columns = {name: x[: sizes[0]] for name, x in columns.items()}
        ends = sizes.cumsum()
        before = prob.cumsum() - prob
        self.before = like.new_tensor(before - before[(ends - sizes)[group]])
        self.group = like.new_tensor(group) if len(sizes) > 1 else None
        self.first, self.last = column(ends - sizes, like), column(ends - 1, like)
        self.strides = [2**k for k in reversed(range(int(sizes.max() - 1).bit_length()))]
        self.columns = {name: column(x, like) for name, x in columns.items()}

    def draw(self, group: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        """The columns of the entry at which the cumulative probability passes `uniform`."""
        if len(self.before) <= _SHORT:
            passed = self.before <= uniform
            if self.group is not None:
                passed = (self.group < group) | ((self.group == group) & passed)
            entry = passed.to(self.before.dtype).sum() - 1
        else:
            entry, last = lookup(self.first, group), lookup(self.last, group)
            for stride in self.strides:
                probe = torch.minimum(entry + stride, last)
                entry = torch.where(lookup(self.before, probe) <= uniform, probe, entry)
        return {name: lookup(table, entry) for name, table in self.columns.items()}


def start_states(start: Array, like: Tensor) -> Categorical:
    states = np.flatnonzero(start)
    return Categorical(0 * states, start[states], {"state": states}, like)
