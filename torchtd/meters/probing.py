"""Measures a `Metric`, which is written for one run, on all the runs of a batch."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtd.arrays import Array
from torchtd.blame import blaming, where
from torchtd.engine import Runs, over_runs
from torchtd.envs.global_generators import restored_afterwards
from torchtd.errors import InputError
from torchtd.features import Lookup
from torchtd.functional import trainable
from torchtd.meters.base import About, Meter, Point
from torchtd.meters.readout import Readout, Tasks
from torchtd.metrics import Probe
from torchtd.naming import Copies, locate, metric_name
from torchtd.trees import Tree


class Probing(Meter):
    """The meter of one `Metric`.

    `part` names a metric's class, or a function of a `Probe`. `seeds` holds the seed of each run.
    """

    def __init__(
        self, part: str, readout: Readout, seeds: list[int], tasks: Tasks | None = None
    ) -> None:
        self.tasks = tasks
        self.part, self.name, self.readout, self.seeds = part, metric_name(part), readout, seeds
        found = locate("metrics", part)
        with blaming(f"Cannot build the metric {part}"):
            self.metric: Any = (
                found() if inspect.isclass(found) or isinstance(found, Copies) else found
            )
        better = getattr(self.metric, "better", None)
        if better not in ("higher", "lower", None):
            raise InputError(f"{part}.better must be 'higher', 'lower' or None, not {better!r}.")
        label = getattr(self.metric, "label", None) or self.name.replace("_", " ")
        self.about = {self.name: About(str(label), better)}
        self.trained = list(trainable(readout.network))

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        problem, like = self.readout.problem, self.readout.like

        def one(weights: Tree, run: Tensor, hyper: Tree) -> Tensor:
            def values(obs: Any) -> Tensor:
                raw = torch.as_tensor(obs, device=like.device)
                raw = raw.reshape(len(raw), *problem.spaces.low.shape)
                encode = self.readout.encoder
                if problem.features_of:
                    tables = np.stack([*map(problem.features_of, self.seeds)])
                    encode = Lookup(like.new_tensor(tables).index_select(0, run[None])[0])
                outputs = self.readout.outputs(weights, encode(raw))
                return outputs if problem.control else outputs.reshape(-1)

            trained = {name: weights[name] for name in self.trained}
            own = replace(problem, task=self.tasks(hyper).task) if self.tasks and hyper else problem
            return self._number(self.metric(Probe(values, trained, own, point.at)))

        with blaming(f"The metric {self.part} failed"), restored_afterwards():
            each = torch.arange(runs.count, device=like.device)
            found = over_runs(one, weights, each, self.tasks.hyper if self.tasks else {})
        return {self.name: found.numpy(force=True)}

    def _number(self, result: Any) -> Tensor:
        number = torch.as_tensor(result, dtype=torch.float64)
        if number.numel() != 1:
            code = self.metric if inspect.isfunction(self.metric) else self.metric.__call__
            raise InputError(
                f"{where(code)}: it gave shape {list(number.shape)}, where a metric is one number. "
                "Is a mean missing?"
            )
        return number.reshape(())
