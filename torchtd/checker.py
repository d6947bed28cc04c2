"""Checks that parts behave as the trainer needs them to, on a few steps of a few runs."""

import inspect
import io
import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from torchtd.blame import blaming, is_users, where
from torchtd.building import choices
from torchtd.building.problems import BUILT
from torchtd.config.files import GROUPS, part_key
from torchtd.config.flat import Config
from torchtd.config.grid import batches, grid
from torchtd.config.schema import Setting
from torchtd.defaults.resolving import resolve
from torchtd.engine import Engine
from torchtd.engine.native.tracing import trace
from torchtd.engine.program import BlockStep, overwrite
from torchtd.envs.task import Task
from torchtd.errors import InputError
from torchtd.experiment.population import Population
from torchtd.experiment.process import one_thread
from torchtd.losses import Loss
from torchtd.meters.base import Point
from torchtd.metrics import Metric
from torchtd.naming import code_of
from torchtd.trees import Tree, leaves, paths, rebuild, tree_map

log = logging.getLogger(__name__)

_UPDATES, _SEEDS, _MOST_SETTINGS = 12, 2, 2
_SMALL = {"algo.learning_starts": 2, "algo.replay": 64, "algo.target_every": 5}
"""Upper bounds on keys, so that a few steps reach every phase of an update. They do not apply to a
key that the user has given."""
_HIDDEN_STATE = (
    "something that changes is kept in Python, as in a global, a list or NumPy's generator. "
    "Keep it in a task's state, a rule's buffer or an optimizer's `state`"
)


def trial_of(part: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a small job that uses `part`. Its class shows what kind of part it is."""
    if part is None:
        return dict(arguments)
    code = code_of(part)
    kind = code if inspect.isclass(code) else type(None)
    usual: dict[str, Any] = {"algo": "td", "env": "random_walk"}
    if issubclass(kind, Metric):
        return usual | {"metrics": [part]} | dict(arguments)
    if issubclass(kind, Loss | torch.optim.Optimizer):
        group = "algo" if issubclass(kind, Loss) else "optim"
    elif issubclass(kind, nn.Module):
        trained = isinstance(part, nn.Module) and any(p.requires_grad for p in part.parameters())
        group = (
            "net" if trained or "num_outputs" in inspect.signature(kind).parameters else "features"
        )
        usual["env"] = "mountain_car"
    else:
        group = "env"
        usual |= {"algo": "q_learning", "net": "mlp"} if issubclass(kind, Task) else {}
    keys = arguments.get(group, {})
    keys = {"name": keys} if isinstance(keys, str) else keys
    return usual | dict(arguments) | {group: {**keys, part_key(group).partition(".")[2]: part}}


def check(config: Config) -> None:
    """Run every check, and raise an `InputError` at the first fault.

    With `engine=eager` nothing is compiled, so no C++ compiler is needed.
    """
    with one_thread():
        trial = _Trial(_small_batch(config))
        for words, step in (
            ("Shapes fit", trial.shapes),
            ("A run in a batch is that run alone", trial.batching),
            ("A resumed run is an unbroken one", trial.checkpoint),
            ("Traced steps are the eager ones", trial.tracing),
            *([] if config["engine"] == "eager" else [("So are compiled steps", trial.compiling)]),
        ):
            step()
            log.info("%s.", words)


def _small_batch(config: Config) -> list[Setting]:
    config = config | {"num_seeds": _SEEDS, "dtype": "float64", "device": "cpu", "engine": "eager"}
    config["eval.final_episodes"] = 1
    config["eval.max_steps"] = config["eval.max_steps"] or _UPDATES
    settings = grid(resolve(config | {"steps": 10**6, "episodes": None}))
    settings = [settings[i] for i in batches(settings)[0][-_MOST_SETTINGS:]]
    count = settings[0].num_envs
    bounds = {key: most * count for key, most in _SMALL.items() if key not in config["given"]}
    if settings[0].algo.rollout:
        bounds |= {"algo.rollout": 4, "algo.minibatches": 2, "algo.epochs": 2}
    return [
        s.with_values({key: min(s[key], most) for key, most in bounds.items()}) for s in settings
    ]


class _Trial:
    """The checks, one to a public method. They must run in order.

    `shapes` trains the runs and keeps their final state as `self.end`, which later checks compare
    with.
    """

    def __init__(self, settings: list[Setting]) -> None:
        self.settings, self.half = settings, _UPDATES // 2 * settings[0].num_envs

    def shapes(self) -> None:
        with self._runs(self.settings) as runs:
            runs.measure(Point())
            state, context = (
                tree_map(torch.clone, runs.runs.read()),
                tree_map(torch.clone, runs.context),
            )
            self.flat = [*leaves(state), *leaves(context)]
            self.step = BlockStep(
                runs.program, state, context, [0] * len(self.flat), runs.runs.tables
            )
            runs.advance(self.half, _UPDATES)
            torch.save(runs.snapshot(), saved := io.BytesIO())
            self.saved, self.end = saved.getvalue(), self._finished(runs)
            runs.measure(Point(2 * self.half))

    def batching(self) -> None:
        with blaming("Runs cannot train as one batch"):
            self.step(self.flat)
        with self._runs(self.settings[-1:], seeds=self.settings[0].seeds[-1:]) as alone:
            last = tree_map(lambda x: x[-1:], self.end)
            self._compare(
                self._finished(alone), last, "A run alone differs from that run in a batch"
            )

    def checkpoint(self) -> None:
        with self._runs(self.settings, saved=torch.load(io.BytesIO(self.saved))) as resumed:
            self._compare(
                self._finished(resumed), self.end, "A resumed run differs from an unbroken one"
            )

    def tracing(self) -> None:
        traced, eager = ([x.clone() for x in self.flat] for _ in range(2))
        pause = self.step.program.pause
        for step in [self.step, *([replace(self.step, program=pause.program)] if pause else [])]:
            with blaming("The step cannot be traced, and so cannot be compiled"):
                graph, constants = trace(step, self.flat)
            for _ in range(_UPDATES):
                overwrite(traced, graph(*traced, *constants))
                overwrite(eager, step(eager))
        found, expected = (rebuild(self.step.state, flat) for flat in (traced, eager))
        self._compare(found, expected, "Traced steps differ from eager ones")

    def compiling(self) -> None:
        with self._runs(self.settings, Engine(compiled=True, required=True)) as compiled:
            self._compare(
                self._finished(compiled), self.end, "Compiled steps differ from eager ones"
            )

    @contextmanager
    def _runs(
        self,
        settings: list[Setting],
        engine: Engine | None = None,
        seeds: range | None = None,
        saved: Any = None,
    ) -> Iterator[Population]:
        BUILT.clear()  # As in a new process.
        with closing(Population(settings)) as runs:
            if saved:
                runs.require_fit(saved, migrated=False)
            runs.prepare(settings, seeds or runs.seeds)
            runs.start(engine or Engine(), saved)
            yield runs

    def _finished(self, runs: Population) -> Tree:
        with blaming("A step failed"):
            runs.advance(2 * self.half, _UPDATES)
        return tree_map(torch.clone, runs.runs.read())

    def _compare(self, found: Tree, expected: Tree, fault: str) -> None:
        for path, x, y in zip(
            paths(expected), leaves(found, expected), leaves(expected), strict=True
        ):
            if path.startswith("learner/weights") and not y.isfinite().all():
                raise InputError(
                    f"After {_UPDATES} updates {path} is not finite. Look for a division by zero "
                    f"or the root of 0{self._suspects()}, or lower optim.lr."
                )
            if not torch.allclose(x.double(), y.double(), 1e-6, 1e-9, equal_nan=True):
                raise InputError(
                    f"{fault}, in {path}. The likely cause: {_HIDDEN_STATE}{self._suspects()}."
                )

    def _suspects(self) -> str:
        """For a message: where to find the main method of each part that is a user's own."""
        places = []
        for group in GROUPS:
            part = choices.part_of(group, getattr(self.settings[0], group))
            code = code_of(part.maker)
            method = next(
                (getattr(code, x) for x in ("surrogate", "step", "forward") if hasattr(code, x)),
                code,
            )
            if inspect.isfunction(method) and is_users(inspect.unwrap(method).__code__.co_filename):
                places.append(where(method))
        return f" (see {'; '.join(places)})" if places else ""
