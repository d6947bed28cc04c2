"""A grid with a start `A`, vortices `V` and exits `E`, from text."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from torchtd.arrays import Array
from torchtd.envs.budgets import LINEAR_SGD
from torchtd.errors import InputError
from torchtd.exact import MDP, Outcomes
from torchtd.keys import Defaults

DEFAULT = """
A . . V . V
. . . . . V
V . . . E .
. . . V . E
. . V . . .
. . E . V .
"""
MAX_CELLS = 250_000
_TIME_LIMIT = 100
MOVES = {"left": (0, -1), "right": (0, 1), "down": (1, 0), "up": (-1, 0), "stay": (0, 0)}
_ARROWS = "←→↓↑•"
_PAYS = {"A": -0.1, ".": -0.1, "V": -1.0, "E": 1.0}


@dataclass(frozen=True)
class Maze:
    """A grid of cells, in which the agent moves one cell at a time or stays.

    Entering an exit pays 1, a vortex −1, and any other move −0.1, as does bumping into the edge.
    Staying pays 0. An exit ends the episode, unless the task is `continuing`.
    """

    rows: tuple[str, ...]
    continuing: bool = False

    @classmethod
    def parse(cls, text: str = DEFAULT, continuing: bool = False) -> "Maze":
        """Read a maze from text, with a line for each row.

        Letters may be in either case, and cells may have separators between them or not. Empty rows
        are skipped.
        """
        rows: list[str] = []
        for number, line in enumerate(text.splitlines(), 1):
            row = "".join(c for c in line.upper() if not c.isspace() and c not in ',;|"')
            if strangers := [c for c in row if c not in _PAYS]:
                raise InputError(
                    f"line {number} has {strangers[0]!r}, but a cell is one of A, V, E and ."
                )
            if re.search(r"[^\s,;]\s*[,;]\s*[,;][\s,;]*[^\s,;]", line):
                raise InputError(f"line {number} has an empty cell; write . for a plain one")
            if row and rows and len(row) != len(rows[0]):
                raise InputError(
                    f"line {number} has {len(row)} cells, the first row {len(rows[0])}"
                )
            rows += [row] if row else []
        cells = "".join(rows)
        if len(cells) > MAX_CELLS:
            raise InputError(f"the maze has {len(cells):,} cells, and the limit is {MAX_CELLS:,}")
        if cells.count("A") != 1:
            raise InputError(f"a maze needs one start A, and this has {cells.count('A')}")
        if "E" not in cells:
            raise InputError("the maze has no exit E")
        return cls(tuple(rows), continuing)

    @classmethod
    def read(cls, file: str | Path, continuing: bool = False) -> "Maze":
        try:
            return cls.parse(Path(file).read_text("utf-8-sig"), continuing)
        except OSError as error:
            raise InputError(f"Cannot read the maze {file}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text: save it as that") from None
        except InputError as error:
            raise InputError(f"{file}: {error}") from None

    def states(self) -> list[tuple[int, int]]:
        """The (row, column) of each state."""
        return [
            (i, j)
            for i, row in enumerate(self.rows)
            for j, cell in enumerate(row)
            if cell != "E" or self.continuing
        ]

    def mdp(self, gamma: float = 0.9) -> MDP:
        index = {cell: state for state, cell in enumerate(self.states())}
        rows = []
        for (i, j), state in index.items():
            for action, (down, right) in enumerate(MOVES.values()):
                to = i + down, j + right
                if to == (i, j):
                    rows.append((state, action, 1.0, index.get(to), 0.0))
                elif 0 <= to[0] < len(self.rows) and 0 <= to[1] < len(self.rows[0]):
                    rows.append((state, action, 1.0, index.get(to), _PAYS[self.rows[to[0]][to[1]]]))
                else:
                    rows.append((state, action, 1.0, state, -0.1))
        return MDP.create(
            Outcomes.of(rows),
            gamma=gamma,
            start=[self.rows[i][j] == "A" for i, j in index],
            state_names=[f"({i + 1}, {j + 1})" for i, j in index],
            action_names=list(MOVES),
        )

    def draw(self, q: Array) -> str:
        """The greedy policy of action values `[states, actions]`, as arrows and as a table."""
        grid = [[f"{cell} " for cell in row] for row in self.rows]
        table = [f"{'row col':>7}  {'action':<6}" + "".join(f"{move:>8}" for move in MOVES)]
        for (i, j), values in zip(self.states(), q, strict=True):
            best = int(np.argmax(values))
            arrow, move = (_ARROWS[best], list(MOVES)[best]) if np.ptp(values) > 0 else ("?", "?")
            grid[i][j] = self.rows[i][j].replace(".", " ") + arrow
            numbers = "".join(f"{value:8.3f}" for value in values)
            table.append(f"{i + 1:3} {j + 1:3}  {move:<6}{numbers}")
        return "\n".join([*(" ".join(row) for row in grid), "", *table])


@dataclass(frozen=True, eq=False, kw_only=True)
class MazeMDP(MDP):
    """An MDP that knows the maze that it came from."""

    maze: Maze


def maze(gamma: float = 0.9, file: str | None = None, continuing: bool = False) -> MazeMDP:
    """A grid with exits and vortices.

    Args:
        file: your own grid, as text.
        continuing: an exit does not end the episode.
    """
    grid = Maze.read(file, continuing) if file else Maze.parse(continuing=continuing)
    defaults: Defaults = [
        {"set": {"env.time_limit": None if continuing else _TIME_LIMIT}},
        {"when": {"control": True}, "set": {"algo.explore_steps": 80_000}},
        {
            "when": {"control": True, "algo.lam": 0, "algo.emphasis": False, **LINEAR_SGD},
            "set": {"lr_per_norm": 0.4},
        },
    ]
    return MazeMDP(**vars(replace(grid.mdp(gamma), defaults=defaults)), maze=grid)


vars(maze)["time_limit"] = _TIME_LIMIT  # For its registration with Gymnasium
