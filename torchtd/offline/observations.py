"""Between a Gymnasium environment's observations and the rows of numbers that a log holds.

A row has the observation's own numbers, one part after another. A `Discrete` part is one number,
whatever it starts from.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces as gs

from torchtd.arrays import Array
from torchtd.envs.gym_spaces import innermost, part_of
from torchtd.errors import InputError


def field_names(space: Any) -> list[str]:
    """The entries of a dictionary observation in order, as `outer` and `outer/inner`."""
    paths = (path[:depth] for path, _ in innermost(space) for depth in range(1, len(path) + 1))
    return list(dict.fromkeys("/".join(map(str, path)) for path in paths))


def to_rows(space: Any, obs: Any, count: int = 1) -> Array:
    """`[count, numbers]`, from one observation, or from one whose parts each have `count` rows."""
    return np.hstack([np.reshape(part_of(obs, path), (count, -1)) for path, _ in innermost(space)])


def from_rows(space: Any, rows: Array) -> list[Any]:
    """Each row as the environment would give it.

    Rows with their discrete parts one-hot, as RLlib and Gymnasium's `flatten` write them, are
    told apart by their length.
    """
    sizes = [int(np.prod(part.shape)) for _, part in innermost(space)]
    if rows.shape[1] == sum(sizes):
        return _rebuilt(space, iter(np.split(rows, np.cumsum(sizes)[:-1], axis=1)))
    if rows.shape[1] == gs.flatdim(space):
        return [gs.unflatten(space, row) for row in rows]
    raise InputError(
        f"The log's observations have {rows.shape[1]} numbers, and the agent's have {sum(sizes)}."
    )


def _rebuilt(space: Any, blocks: Iterator[Array]) -> list[Any]:
    if isinstance(space, gs.Dict):
        children = [_rebuilt(child, blocks) for child in space.spaces.values()]
        return [dict(zip(space.spaces, each, strict=True)) for each in zip(*children, strict=True)]
    if isinstance(space, gs.Tuple):
        return list(zip(*[_rebuilt(child, blocks) for child in space.spaces], strict=True))
    block = next(blocks).reshape(-1, *space.shape)
    with np.errstate(invalid="ignore"):
        typed = block.astype(space.dtype)
    wrong = np.zeros(block.shape, bool) if typed.dtype.kind == "f" else typed != block
    if isinstance(space, gs.Discrete | gs.MultiDiscrete):
        count = space.n if isinstance(space, gs.Discrete) else space.nvec
        wrong |= (block < space.start) | (block >= space.start + count)
    if wrong.any():
        raise InputError(f"The log has the observation {block[wrong][0]:g}, outside {space}.")
    return list(typed)
