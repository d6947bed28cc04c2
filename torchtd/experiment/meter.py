"""What measures the runs at each evaluation point."""

from collections.abc import Collection
from typing import NamedTuple

from torchtd.engine import Runs
from torchtd.exact.mdp import Array
from torchtd.trees import Tree


class Point(NamedTuple):
    """An evaluation point.

    Attributes:
        at: its step, or its episode under a budget in episodes.
        last: whether the budget ends here.
        wanted: the metrics that are needed; if empty, all.
    """

    at: int = 0
    last: bool = False
    wanted: Collection[str] = ()


class Meter:
    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        """From the runs and their value networks' weights to metrics, each `[runs]`."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of anything that is open."""
