"""The value error of a prediction without a model, on a test set that all runs share."""

import inspect
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchtd import envs
from torchtd.arrays import Array
from torchtd.blame import explained
from torchtd.building.behavior import Policies
from torchtd.building.problems import BUILT, make_problem
from torchtd.config.schema import Setting
from torchtd.engine import Runs
from torchtd.engine.native.cache import cache_folder
from torchtd.envs.global_generators import OwnGenerators
from torchtd.envs.placed import Placed
from torchtd.errors import InputError
from torchtd.meters.base import About, Meter, Point
from torchtd.meters.playouts import Clock, TaskPlayouts, TestSet, TooSlow, Unavailable
from torchtd.meters.readout import Readout
from torchtd.naming import digest
from torchtd.store.files import write_atomically
from torchtd.store.sameness import DIGESTS
from torchtd.trees import Tree, tree_map

log = logging.getLogger(__name__)

METRICS = {"rmsve": About("RMSVE", priority=6), "rmsve_stderr": About("its standard error", None)}


class SampledError(Meter):
    """Estimates the RMSVE on a test set: sampled states, with the returns of playouts from each.

    Attributes:
        tests: each setting's test set, or why it has none.
    """

    about: Mapping[str, About] = METRICS

    def __init__(self, readout: Readout, settings: list[Setting]) -> None:
        self.readout, known = readout, dict[str, TestSet | str]()
        self.tests = []
        for s in settings:
            if (key := repr(_of_the_problem(s))) not in known:
                known[key] = make_test_set(s)
            self.tests.append(known[key])
        self.notes = [*dict.fromkeys(map(_note, known.values()))]
        sizes = (0 if isinstance(x, str) else x.errors(0 * x.weight[None])[0] for x in self.tests)
        self.scale = np.array([*map(float, sizes)])

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        found = np.full((2, runs.count), np.nan)
        of_run = np.repeat([*map(id, self.tests)], runs.count // len(self.tests))
        usable = {id(x): x for x in self.tests if not isinstance(x, str)}
        for key, test in usable.items():
            own = torch.from_numpy(np.flatnonzero(of_run == key))
            inputs = self.readout.encoder(test.obs.to(self.readout.like.device))
            parts = self.readout.in_parts(
                partial(self.readout.outputs, inputs=inputs),
                64 * len(inputs),
                tree_map(lambda w, own=own: w[own], weights),
            )
            found[:, own.numpy()] = torch.stack(
                test.errors(torch.cat([*parts]).flatten(1).cpu().double())
            )
        return dict(zip(METRICS, found, strict=True)) if usable else {}


def make_test_set(s: Setting) -> TestSet | str:
    """The setting's test set, or else why it has none. Its random numbers are always the same.

    Test sets are cached on disk. But users' code may read files, whose changes cannot be seen from
    here. So with such code each command makes the test set anew, and the cache records only that
    making it takes too long, if it does.
    """
    name = digest([_of_the_problem(s), _code(s)])[:32]
    file = cache_folder() / "test_sets" / f"{name}.pt"
    with suppress(Exception):  # It is missing, or damaged.
        saved = torch.load(file, weights_only=True)
        return saved if isinstance(saved, str) else TestSet(*saved)
    found: TestSet | str = BUILT.get(name, "")
    if found:
        return found
    keep = _is_known_code(s)
    try:
        found = _played_out(s)
        if not found.returns.isfinite().all():
            found = "some of the playouts' returns are not finite. They go on past any time limit"
    except Unavailable as error:
        found, keep = str(error), keep or isinstance(error, TooSlow)
    except Exception as error:  # An environment may raise anything.
        found, keep = f"a playout failed, perhaps past the time limit ({explained(error)})", False
    BUILT[name] = found
    with suppress(OSError, InputError):
        if keep:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(
                file, partial(torch.save, found if isinstance(found, str) else [*found])
            )
    return found


def _played_out(s: Setting) -> TestSet:
    problem, like = make_problem(s), torch.zeros((), dtype=getattr(torch, s.dtype))
    if s.algo.differential:
        raise Unavailable("differential values are no returns")
    policies, clock = Policies(s, problem, like), Clock(s.eval.playout_seconds)
    both: Any = policies.acting(s, like)  # type: ignore[arg-type]
    with OwnGenerators(0):
        if problem.task:
            playouts = TaskPlayouts(Placed(problem.task, like), like, clock)
            return playouts.test_set(both[0], both[1], problem.gamma, problem.time_limit)
        from torchtd.meters.gym_playouts import GymPlayouts

        origin = (
            policies.agent.origin_in(problem.gym.name) if policies.agent and problem.gym else None
        )
        return GymPlayouts(problem, like, origin, clock).test_set(*both)


def _of_the_problem(s: Setting) -> list[Any]:
    """The keys that the test set depends on."""
    digests = [s.config.get(x) for key, x in DIGESTS.items() if key.startswith("env.")]
    return [
        sorted(vars(s.env).items()),
        digests,
        s.algo.epsilon,
        s.algo.differential,
        s.dtype,
        s.eval.playout_seconds,
        bool(s.episodes),
    ]


def _classes(s: Setting) -> list[Any]:
    problem = make_problem(s)
    return [*problem.gym.code] if problem.gym else [type(problem.task)]


def _is_known_code(s: Setting) -> bool:
    """Whether the environment and the policy are all torchtd's or Gymnasium's own."""
    names = [str(getattr(x, "__module__", x)) for x in _classes(s)]
    if isinstance(s.env.policy, str) and not Path(s.env.policy).is_dir():
        names.append(s.env.policy)
    return all(name.startswith(("torchtd.", "gymnasium.")) for name in names)


def _code(s: Setting) -> list[bytes]:
    """The source files that a test set depends on. The config has no digest of installed code."""
    files = [*Path(__file__).parent.glob("*playouts.py"), *Path(envs.__file__).parent.rglob("*.py")]
    for kind in _classes(s):
        with suppress(TypeError, OSError):
            files.append(Path(inspect.getfile(kind)))
    return [file.read_bytes() for file in sorted(files) if file.is_file()]


def _note(test: TestSet | str) -> str:
    if isinstance(test, str):
        return f"No rmsve, as {test}."
    states, playouts = test.returns.shape
    if playouts == 1:
        return (
            f"The environment cannot be copied, so rmsve is against one return from each of "
            f"{states:,} states. It includes the returns' own variance."
        )
    return (
        f"rmsve is on {states:,} states, with {playouts} playouts from each. The true values "
        f"have a standard deviation of {test.spread():.3g}."
    )
