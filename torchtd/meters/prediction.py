"""Exact errors of state values on a finite MDP."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from torchtd.arrays import Array
from torchtd.building.assembly import Assembly
from torchtd.building.initial import initial_tensors
from torchtd.config.schema import Setting
from torchtd.engine import Runs
from torchtd.exact.objectives import Objectives
from torchtd.exact.tangent import TangentTest
from torchtd.functional import trainable
from torchtd.meters.base import About, Meter, Point
from torchtd.meters.forecast import Forecast, by_method, forecasts, local_forecast
from torchtd.meters.readout import Readout
from torchtd.nets import Averager
from torchtd.trees import Tree

log = logging.getLogger(__name__)

MOST_OPERATIONS_ONCE = 2e10
MOST_OPERATIONS_EACH_POINT = 1e8
"""Limits on states × weights × the smaller of the two, which is what a projection costs."""
MOST_STATES_TO_TEST, _SEEDS_TO_FORECAST = 64, 100


class Errors(Meter):
    about: Mapping[str, About] = {
        "rmsve": About("RMSVE", priority=1),
        "rmspbe": About("RMSPBE"),
        "rmsbe": About("RMSBE"),
        "rmstde": About("RMSTDE"),
        "solution_distance": About("solution distance"),
    }

    def __init__(self, objectives: Objectives) -> None:
        self.objectives, chain = objectives, objectives.chain
        rewards = chain.weighting @ chain.mean(chain.outcomes.reward**2)
        self.scale = float(np.sqrt(max(chain.weighting @ chain.values**2, rewards)))
        passing = np.flatnonzero((chain.mdp.start > 0) & (chain.stationary == 0))
        if len(passing):
            log.warning(
                "Note: the behaviour leaves state %s for good, so errors there have no weight.",
                chain.mdp.state_names[int(passing[0])],
            )


def prediction_meter(
    settings: list[Setting], seeds: range, assembly: Assembly
) -> "LinearErrors | NetworkErrors":
    problem, mdp = assembly.problem, assembly.representation.mdp
    assert problem.chain and mdp
    tables = [mdp.features] if problem.features_of is None else [*map(problem.features_of, seeds)]
    objectives, network = Objectives(problem.chain), assembly.networks["value"]
    states, width = mdp.features.shape
    affordable = max(states, width) * width**2 <= MOST_OPERATIONS_ONCE
    if isinstance(network, Averager):
        tables = [network.kernel(assembly.encoder.table).double().numpy(force=True)]
    elif not assembly.representation.linear or not affordable or assembly.setting.algo.centering:
        return NetworkErrors(objectives, settings, seeds, assembly, np.stack(tables))
    return LinearErrors(objectives, settings, assembly, tables)


class LinearErrors(Errors):
    """The exact errors of a linear network, computed from its d weights alone.

    That costs d² for each run, whatever the number of states. `tables` holds one matrix of features
    for all the runs, or one for each seed.
    """

    def __init__(
        self,
        objectives: Objectives,
        settings: list[Setting],
        assembly: Assembly,
        tables: list[Array],
    ) -> None:
        super().__init__(objectives)
        width, self.num_settings = tables[0].shape[1], len(settings)
        squares = [objectives.of_features(x) for x in tables]
        self.names = list(squares[0])
        self.factors = np.zeros((len(tables), width + 1, len(self.names), width + 1))
        for table, each in zip(self.factors, squares, strict=True):
            for i, (factor,) in enumerate(each.values()):
                table[:, i, : len(factor)] = factor.T
        self.forecasts = forecasts(settings, assembly.rule, tables)
        self.solutions = None
        if first := next(filter(None, self.forecasts), None):
            unknown = first.solutions * np.nan
            self.solutions = np.stack([f.solutions if f else unknown for f in self.forecasts], 1)

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        (tables, width), wanted = self.factors.shape[:2], point.wanted
        # [tables, settings, seeds that share the table, weights]
        w = weights["weight"].numpy(force=True).astype(float)
        w = w.reshape(self.num_settings, tables, -1, width - 1).swapaxes(0, 1)

        def norms(w: Array, i: int, offset: bool) -> Array:
            residual = w.reshape(tables, -1, width - 1) @ self.factors[:, :-1, i]
            residual += offset * self.factors[:, -1:, i]
            squares = np.einsum("trk,trk->tr", residual, residual).reshape(w.shape[:3])
            return np.sqrt(squares).swapaxes(0, 1).ravel()

        names = [f"rms{name}" for name in self.names]
        found = {x: norms(w, i, True) for i, x in enumerate(names) if not wanted or x in wanted}
        if self.solutions is not None and (not wanted or "solution_distance" in wanted):
            found["solution_distance"] = norms(w - self.solutions[:, :, None], 0, False)
        return found


class NetworkErrors(Errors):
    """The exact errors of any network, found by evaluating every state in float64.

    The PBE projects on the network's tangent space: its gradients take the place of features.
    """

    about: Mapping[str, About] = {
        **Errors.about,
        "least_eigenvalue": About("least eigenvalue", "higher"),
    }

    def __init__(
        self,
        objectives: Objectives,
        settings: list[Setting],
        seeds: range,
        assembly: Assembly,
        tables: Array,
    ) -> None:
        super().__init__(objectives)
        self.settings, self.seeds, self.assembly, self.tables = settings, seeds, assembly, tables
        self.readout = Readout(assembly, torch.float64)
        self.groups = np.arange(tables.shape[1])
        if len(tables) == 1:
            distinct, self.groups = np.unique(tables[0], axis=0, return_inverse=True)
            tables = distinct[None]
        self.inputs = torch.tensor(tables, device=assembly.like.device)
        self.trained = trainable(self.readout.network)
        states, size = tables.shape[1], sum(w.numel() for w in self.trained.values())
        self.projects = states * size * min(states, size) <= MOST_OPERATIONS_EACH_POINT
        self.size = size
        if not self.projects:
            log.info("No rmspbe: projecting %d states on %d weights is too slow.", states, size)
        self.tests: list[TangentTest | None] = [None]
        chain = objectives.chain
        if self.projects and chain.mdp.num_states <= MOST_STATES_TO_TEST:
            self.tests = by_method(settings, assembly.rule, partial(TangentTest, chain))

    @cached_property
    def forecasts(self) -> list[Forecast | None]:  # type: ignore[override]
        if self.assembly.representation.linear and self.projects:
            return forecasts(self.settings, self.assembly.rule, list(self.tables))
        if not any(self.tests):
            return []
        seeds = self.seeds[:_SEEDS_TO_FORECAST]
        changing, fixed = initial_tensors(self.assembly, self.settings[:1], seeds)
        named = (fixed | changing).items()
        weights = {k.removeprefix("value."): w for k, w in named if k.startswith("value.")}
        both = np.concatenate([*self._parts(weights, len(seeds), gradients=True)])
        features = both[:, self.groups, 1:]
        found = {x: local_forecast(x.least_eigenvalue(features)) for x in {*self.tests} if x}
        return [found[test] if test else None for test in self.tests]

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        def wanted(name: str) -> bool:
            return self.projects and (not point.wanted or name in point.wanted)

        tests, parts, done = wanted("least_eigenvalue") and any(self.tests), [], 0
        for both in self._parts(weights, runs.count, wanted("rmspbe") or tests):
            values = both[:, self.groups, 0]
            errors = self.objectives.of_values(values)
            if wanted("rmspbe"):
                errors["pbe"] = self.objectives.projected(values, both[..., 1:], self.groups)
            names = [name for name in ("ve", "pbe", "be", "tde") if name in errors]
            parts.append({f"rms{name}": np.sqrt(errors[name]) for name in names})
            if tests:
                parts[-1]["least_eigenvalue"] = self._least_eigenvalues(both[..., 1:], done)
            done += len(both)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _least_eigenvalues(self, gradients: Array, first_run: int) -> Array:
        settings = (first_run + np.arange(len(gradients))) // len(self.seeds)
        found = np.full(len(gradients), np.nan)
        for i in np.unique(settings):
            if test := self.tests[i]:
                found[settings == i] = test.least_eigenvalue(
                    gradients[settings == i][:, self.groups]
                )
        return found

    def _parts(self, weights: Tree, count: int, gradients: bool) -> Iterator[Array]:
        """For some runs at a time, each input's value, and then its gradient if asked for."""
        inputs = self.inputs.expand(count, -1, -1) if len(self.inputs) == 1 else None
        if inputs is None:
            inputs = self.inputs[torch.arange(count) % len(self.inputs)]
        numbers = inputs.shape[1] * (self.size if gradients else 256)
        function = self._linearise if gradients else self._values
        for part in self.readout.in_parts(function, numbers, weights, inputs):
            yield part.numpy(force=True)

    def _values(self, weights: Tree, inputs: Tensor) -> Tensor:
        return self.readout.outputs(weights, inputs).reshape(-1, 1)

    def _linearise(self, weights: Tree, inputs: Tensor) -> Tensor:
        """Each input's value, followed by its gradient."""

        def value(trained: Tree) -> tuple[Tensor, Tensor]:
            values = self.readout.outputs(weights | trained, inputs).reshape(-1)
            return values, values

        trained = {name: weights[name] for name in self.trained}
        gradients, values = torch.func.jacrev(value, has_aux=True)(trained)
        return torch.cat([x.reshape(len(inputs), -1) for x in (values, *gradients.values())], 1)
