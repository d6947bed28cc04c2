"""What the games share: the actions, timers, and things that move on the grid.

All state is in 32-bit integers. A *direction* is −1 for left or up, and 1 for right or down.
A *plane* says something of each cell, `[row, column]`. Where things come and go, each has a *slot*
in tensors of fixed length, and a slot is empty if its column is `GONE`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

ALL_ACTIONS = NOTHING, LEFT, UP, RIGHT, DOWN, FIRE = tuple(range(6))
SIDE, LAST = 10, 9
"""The number of rows and of columns, and the last one of each."""
GONE = -2
"""A column so far off the grid that its neighbours are off the grid too."""


@dataclass(frozen=True)
class Game:
    """The rules of one game. Its functions are those of a `Task` that has all six actions."""

    ramping: bool

    actions: ClassVar[tuple[int, ...]]
    """Those that it distinguishes. Any other acts as `NOTHING`."""
    channels: ClassVar[int]
    reset_draws: ClassVar[int] = 0
    step_draws: ClassVar[int] = 0

    def reset(self, uniform: Tensor) -> Any:
        raise NotImplementedError

    def step(self, state: Any, action: Tensor, uniform: Tensor) -> tuple[Any, Tensor, Tensor]:
        raise NotImplementedError

    def show(self, state: Any) -> list[Tensor]:
        """A plane of flags for each channel."""
        raise NotImplementedError


def whole(value: int, *shape: int) -> Tensor:
    return torch.full(shape, value, dtype=torch.int32)


def numbers(length: int) -> Tensor:
    """0, 1, …, length − 1."""
    return torch.arange(length, dtype=torch.int32)


def count(flags: Tensor, dim: int | None = None) -> Tensor:
    return flags.sum(dim, dtype=torch.int32)


def integer_below(limit: Tensor | int, uniform: Tensor) -> Tensor:
    """Each of 0, 1, …, limit − 1 with equal probability."""
    return (uniform * limit).int()


def tick(timer: Tensor) -> Tensor:
    return (timer - 1).clamp(min=0)


def cycle(timer: Tensor, delay: Tensor | int) -> Tensor:
    """A timer that is due is set to `delay`, and any other ticks. Its period is delay + 1."""
    return torch.where(timer == 0, delay, timer - 1)


def horizontal(action: Tensor) -> Tensor:
    """The columns by which an action moves the player."""
    return (action == RIGHT).int() - (action == LEFT).int()


def vertical(action: Tensor) -> Tensor:
    """The rows by which an action moves the player."""
    return (action == DOWN).int() - (action == UP).int()


def entrance(uniform: Tensor) -> tuple[Tensor, Tensor]:
    """The column and the direction of a thing that comes in from a random side."""
    from_right = (uniform >= 1 / 2).int()
    return LAST * from_right, 1 - 2 * from_right


def on_grid(column: Tensor) -> Tensor:
    return (column >= 0) & (column <= LAST)


def advance(column: Tensor, direction: Tensor) -> Tensor:
    """The next column. A thing that leaves the grid is gone, and stays so."""
    column = column + direction
    return torch.where(on_grid(column), column, GONE)


def remove(column: Tensor, removed: Tensor) -> Tensor:
    return torch.where(removed, GONE, column)


def rows() -> Tensor:
    """Each cell's row, in a form that broadcasts to a plane."""
    return numbers(SIDE)[:, None]


def columns() -> Tensor:
    """Each cell's column, in a form that broadcasts to a plane."""
    return numbers(SIDE)


def cell(row: Tensor | int, column: Tensor) -> Tensor:
    """The plane that marks one cell of the grid."""
    return numbers(SIDE * SIDE).view(SIDE, SIDE) == SIDE * row + column


def cells(row: Tensor, column: Tensor) -> Tensor:
    """The plane that marks the cell of each slot, unless that is off the grid.

    Each row is tallied in one integer, with three bits to a column, which is far quicker than
    comparing each cell with each slot. So at most seven slots may share a cell.
    """
    marks = on_grid(column).int().bitwise_left_shift(3 * column.clamp(0, LAST))
    tallies = torch.where(rows() == row, marks, 0).sum(1, keepdim=True, dtype=torch.int32)
    return (tallies.bitwise_right_shift(3 * columns()) & 0b111) != 0
