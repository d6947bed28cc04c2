"""What measures all the runs of a batch at each evaluation point."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from torchtd.arrays import Array
from torchtd.engine import Runs
from torchtd.meters.forecast import Forecast
from torchtd.metrics import Better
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


class About(NamedTuple):
    """What a report needs to know of a metric.

    Unless told otherwise, a report judges methods by the metric of the highest `priority` that they
    all have.
    """

    label: str
    better: Better = "lower"
    priority: int = 0


class Meter:
    """Computes some metrics for all the runs of a batch.

    Attributes:
        about: each metric that it may give.
        scale: the size of the true values and the rewards, for judging divergence; 0 if unknown.
        forecasts: what theory predicts for each setting, where it does.
        notes: what a user should know of its metrics, before training.
    """

    about: Mapping[str, About] = {}
    scale: float | Array = 0
    forecasts: Sequence[Forecast | None] = ()
    notes: Sequence[str] = ()

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        """Each metric as an array `[runs]`. `weights` are those of the runs' value networks."""
        raise NotImplementedError

    def serves(self, wanted: Collection[str]) -> bool:
        """Whether it gives any of these metrics."""
        return any(name in self.about for name in wanted)

    def close(self) -> None:
        """Let go of anything that is open."""
