"""The runs of one batch of settings: built, advanced and measured together."""

import copy
import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchtd.agents import training
from torchtd.agents.source import Moment
from torchtd.arrays import Array
from torchtd.blame import blaming, explained
from torchtd.building.assembly import Assembly
from torchtd.building.experience import sweep_rows
from torchtd.building.initial import initial_tensors
from torchtd.building.problems import make_problem
from torchtd.building.representation import Representation
from torchtd.building.suitability import check_suitable
from torchtd.config.grid import envelope
from torchtd.config.schema import Setting
from torchtd.engine import Engine, Pause, Program, Runs, over_runs
from torchtd.engine.runs import find_tables
from torchtd.envs.global_generators import OwnGenerators
from torchtd.errors import InputError
from torchtd.functional import evaluating
from torchtd.meters.base import Point
from torchtd.meters.diagnosis import diagnose
from torchtd.meters.sampling import Sampler
from torchtd.meters.training import make_meters
from torchtd.naming import short
from torchtd.nets.normalized import deviation
from torchtd.store.diagnostics import DIAGNOSTICS
from torchtd.store.sameness import DIGESTS
from torchtd.store.statistics import RATIOS_OF_TOTALS
from torchtd.trees import Tree, leaves, size_in_bytes, tree_map

if TYPE_CHECKING:
    from torchtd.experiment.gym_runs import GymRuns

log = logging.getLogger(__name__)

_UNTIL = ("context", "until")


class Population:
    """The runs of a batch: every setting with every seed, ordered by setting.

    Building one checks the settings and costs little. `start` then makes the runs, or a chunk of
    them.

    Attributes:
        steps: the steps that the runs have taken, each over all its environments.
    """

    sampler: Sampler | None = None

    def __init__(self, settings: list[Setting]) -> None:
        self.settings, self.setting = settings, envelope(settings)
        setting = self.setting
        self.seeds = setting.seeds
        self.count, self.by_episodes = len(settings) * len(self.seeds), bool(setting.episodes)
        self.problem = make_problem(setting)
        self.representation = Representation(setting, self.problem)
        with OwnGenerators(0):
            self.assembly = Assembly(setting, self.representation)
        for each in settings:
            check_suitable(each, self.assembly.rule)
        self.like = self.assembly.like
        hyper = tree_map(itemgetter(0), self.assembly.hyper([setting], 1))
        source, self.learner = self.assembly(hyper, self.like.int())
        self.draws = source.draws | self.learner.draws
        self.program = self._program()
        self.gym = self._gym_runs() if self.problem.gym else None
        self.prepared: tuple[list[Setting], range] | None = None
        self.bytes_per_run = self._try_one_run()

    def prepare(self, settings: list[Setting], seeds: range) -> None:
        """Choose the runs to start, and work out what they are measured against."""
        if self.prepared != (settings, seeds):
            self.meters = make_meters(settings, seeds, self.assembly, self.gym)
            self.prepared = settings, seeds

    def metric_names(self) -> list[str]:
        """The metrics that these runs will have, found by measuring one trial run."""
        trial = copy.copy(self)
        trial.prepare(self.settings[:1], self.seeds[:1])
        with closing(trial):
            trial.start(Engine(), None)
            measured = trial.measure(Point())
            if trial.sampler:
                trial.sampler.take(trial.runs.advance)
                measured |= {k: x for k, x in trial.diagnose().items() if k in DIAGNOSTICS}
        ratios = RATIOS_OF_TOTALS if "total_steps" in measured else ()
        return [name for name in (*measured, *ratios) if not name.startswith("total_")]

    def require_fit(self, saved: dict[str, Any], migrated: bool) -> None:
        """Refuse a checkpoint whose tensors differ from these runs' in name, shape or dtype.

        One that was `migrated` from an older format may lack some, or have them in another dtype.
        """
        state = saved["state"][0]
        if migrated:
            blank = tree_map(lambda x: torch.zeros((), dtype=x[1]).expand(1, *x[0]), self.shapes)
            state = _conformed(state, blank)
        same_weights = (
            state["learner"]["weights"].keys() == saved["state"][0]["learner"]["weights"].keys()
        )
        if not same_weights or tree_map(lambda x: (x.shape[1:], x.dtype), state) != self.shapes:
            raise InputError(
                "The checkpoint does not fit: the network's or the environment's code has "
                "changed since it was written. Choose another out."
            )

    def start(self, engine: Engine, saved: dict[str, Any] | None) -> None:
        state, self.context = self._initial(*self.prepared or (self.settings, self.seeds))
        self.runs = Runs(self.program, state, self.context, replace(engine, planned=self.count))
        self.steps, self.until, self.sampler = 0, 0, None
        wanted = self.setting.metrics
        if self.setting.diagnostics.every and (not wanted or DIAGNOSTICS.keys() & {*wanted}):
            seeds = self.context["seed"].tolist()
            self.sampler = Sampler(self.setting, self.runs, seeds, self.representation.deep)
        if self.gym:
            self.gym.begin = self._begin_episode
        if saved:
            self.runs.restore([_conformed(part, state) for part in saved["state"]])
            self.steps = int(self.runs.read("step").max()) * self.setting.num_envs
            if self.sampler and saved.get("sampler"):
                self.sampler.restore(saved["sampler"])
            if self.gym:
                self.gym.restore(saved["environments"], self.runs)

    def advance(self, point: int, most: int, previous: int | None = None) -> bool:
        """Make at most `most` updates towards an evaluation point, and say if it is reached.

        If the `previous` point is passed too, some of the steps are sampled for the diagnostics.
        """
        if self.by_episodes and point != self.until:
            self.until = point
            self.runs.write(torch.full_like(self.context["until"], point), *_UNTIL)
        together = self.setting.num_envs
        steps = most if self.by_episodes else min(most, (point - self.steps) // together)
        train: Callable[[int], None] = self.runs.advance
        if self.gym:
            train = partial(self.gym.advance, self.runs, until=point if self.by_episodes else None)
        if self.sampler and previous is not None:
            self.sampler.advance(steps, previous, point, train)
        elif steps:
            train(steps)
        self.steps += steps * together
        if self.by_episodes:
            return bool((self.runs.read("episodes") >= point).all())
        return self.steps == point

    def weights(self) -> Tree:
        """The learned value networks' tensors, with the runs along the first axis."""
        learned = self.learner.estimate(partial(self.runs.read, "learner"))
        if self.setting.algo.normalize:
            learned["value.reward_scale"] = deviation(
                self.runs.read("learner", "returns", "variance")
            )
        if self.setting.algo.centering:
            where = "average" if self.setting.algo.average else "carried"
            average = self.runs.read("learner", where, "average_reward")
            scale = learned.get("value.reward_scale", 1)
            learned["value.centering_offset"] = scale * average / (1 - self.problem.gamma)
        return {
            name.removeprefix("value."): w.to(self.like.dtype) if w.is_floating_point() else w
            for name, w in (self.context["fixed"] | learned).items()
            if name.startswith("value.")
        }

    def state_dicts(self) -> Tree:
        """The weights on the CPU, with a shared layer's under each of its names."""
        weights = {name: w.cpu().contiguous() for name, w in self.weights().items()}
        own = self.assembly.networks["value"].state_dict(keep_vars=True)
        known = {id(own[name]): w for name, w in weights.items() if name in own}
        return weights | {name: known[id(x)] for name, x in own.items() if id(x) in known}

    def measure(self, point: Point) -> dict[str, Array]:
        """Each metric, or at least those wanted, as `[runs]`. Diverged runs give infinities
        and NaNs in silence."""
        weights = self.weights()
        found: dict[str, Array] = {}
        with np.errstate(all="ignore"):
            for meter in self.meters:
                if not point.wanted or meter.serves(point.wanted):
                    found |= meter(weights, self.runs, point)
        return found

    def diagnose(self) -> dict[str, Array]:
        """Each diagnostic as `[runs]`, and the `quantiles` of the weights and values.

        Runs that are not diagnosed get NaN.
        """
        if not (self.sampler and self.sampler.samples):
            return {}
        rows, found = self.sampler.rows, {}
        values = tree_map(lambda w: w[rows], self.weights())
        try:
            with np.errstate(all="ignore"):
                measured = diagnose(self.assembly, self.program, self.sampler, values)
        except Exception as error:  # A user's part may not take a batch of another size.
            log.warning(
                "Training goes on without diagnostics, which failed (%s).", explained(error)
            )
            measured, self.sampler = {}, None
        for name, x in measured.items():
            found[name] = np.full((self.runs.count, *x.shape[1:]), np.nan)
            found[name][rows] = x
        return found

    def snapshot(self) -> dict[str, Any]:
        environments = self.gym.snapshot() if self.gym else None
        engine = {"compiled": self.runs.engine.compiled, "block": self.runs.engine.block}
        return {
            "state": self.runs.snapshot(),
            "environments": environments,
            "engine": engine,
            "sampler": self.sampler and self.sampler.snapshot(),
        }

    def first_run(self) -> tuple[Tree, Tree]:
        """The first run's state and context, as the program takes them."""
        with blaming("A trial step failed"):
            state, context = self._initial(self.settings[:1], self.seeds[:1], trial=True)
        return tree_map(itemgetter(0), state), tree_map(itemgetter(0), context)

    def close(self) -> None:
        """Let go of the runs."""
        for meter in vars(self).pop("meters", ()):
            meter.close()
        if runs := vars(self).pop("runs", None):
            runs.close()
        vars(self).pop("context", None)
        self.sampler = None
        self.prepared = None
        if self.gym:
            self.gym.close()

    def _program(self) -> Program:
        checked, algo = _runs_users_code(self.setting), self.setting.algo

        def step(assembly: Assembly) -> Program:
            return training.program(assembly, self.draws, self.by_episodes)

        def learning(assembly: Assembly) -> Program:
            return training.learning(assembly, algo.rollout)

        def built(make: Callable[[Assembly], Program]) -> Program:
            own = self.assembly
            return replace(make(own), checked=checked, on_cpu=lambda: make(own.on_cpu()))

        if not algo.rollout:
            return built(step)
        pause = Pause(algo.rollout, built(learning), algo.epochs * algo.minibatches)
        return replace(built(step), pause=pause)

    def _gym_runs(self) -> "GymRuns":
        from torchtd.experiment.gym_runs import GymRuns  # Importing Gymnasium takes a while.

        agent, gym = self.assembly.experience.policies.agent, self.problem.gym
        origin = agent.origin_in(gym.name) if agent and gym else None
        return GymRuns(self.problem, self.like, self.setting.num_envs, origin)

    def _try_one_run(self) -> int:
        """Try one run, so that a faulty network fails early, and estimate its memory in bytes."""
        state, context = self.first_run()
        self.shapes = tree_map(lambda x: (x.shape, x.dtype), state)
        tables = find_tables(self.program, state, context)
        sizes = [size_in_bytes(leaf) for leaf in leaves(state)]
        in_place = sum(sizes[i] for i in tables)
        rows = self.setting.batch_rows
        if self.problem.chain and self.setting.expected:
            rows = sweep_rows(self.problem.chain, self.assembly.rehearsal.second)
        units = sum(len(w) for w in self.assembly.networks["value"].parameters() if w.dim() > 1)
        activations = 0 if self.representation.sparse else 8 * rows * (units + 4)
        working = 5 * (sum(sizes) - in_place) + activations * self.like.element_size()
        return 2 * in_place + working + 2 * size_in_bytes(context)

    def _initial(
        self, settings: list[Setting], seeds: range, trial: bool = False
    ) -> tuple[Tree, Tree]:
        like = self.like

        def each_setting(x: Tensor) -> Tensor:
            return x.to(like.device).expand(len(settings), *x.shape).flatten(0, 1)

        weights, fixed = initial_tensors(self.assembly, settings, seeds)
        context: Tree = {
            "seed": each_setting(torch.arange(seeds.start, seeds.stop).int()),
            "fixed": fixed,
        }
        if self.problem.features_of:
            tables = np.stack([*map(self.problem.features_of, seeds)])
            context["features"] = each_setting(like.new_tensor(tables))
        context["hyper"] = self.assembly.hyper(settings, len(seeds))
        if self.by_episodes:
            context["until"] = torch.zeros_like(context["seed"])
        if self.gym:
            runs = [*seeds] * len(settings)
            context |= self.gym.blank(len(runs)) if trial else self.gym.open(runs)
        noise = self.program.noise(context["seed"], torch.full_like(context["seed"], -1))

        def start(weights: Tree, context: Tree, noise: Tree) -> Tree:
            now = Moment(context["seed"], context, noise)
            return training.start(self.assembly, weights, now, self.by_episodes or not exact)

        exact = self.problem.chain is not None
        by_run = tree_map(lambda x: x.T, noise)
        # Dropout here would draw from no run's own stream.
        with evaluating(torch.nn.ModuleDict(self.assembly.networks)):
            return over_runs(start, weights, context, by_run), context

    def _begin_episode(self, context: Tree) -> Tree:
        """The sources' state as at an episode's start, from the observations in `context`."""

        def begin(learned: Tree, step: Tensor, context: Tree, noise: Tree) -> Tree:
            now = Moment(step, context, noise)
            source, learner = self.assembly(context["hyper"], step)
            return source.start(now, partial(learner.values, learned, now))

        step = self.runs.read("step")
        noise = tree_map(lambda x: x.T, self.program.noise(self.context["seed"], -step - 1))
        context = self.context | context
        fresh: Tree = over_runs(begin, self.runs.read("learner"), step, context, noise)
        return fresh


def _runs_users_code(setting: Setting) -> bool:
    names = (setting.config.get(key) for key in DIGESTS if key != "env.file")
    named = any(isinstance(x, str) and short(x) != x for x in names)
    return named or isinstance(setting.env.policy, str) or "env.id" in setting.config


def _conformed(saved: Tree, fresh: Tree, count: int | None = None) -> Tree:
    """A saved state in the layout of a `fresh` one, whose first run supplies what it lacks.

    An earlier format gave a large table's eligibility trace an extra axis of length 1, for its one
    stream of experience. That axis is dropped.
    """
    count, found = count or len(saved["step"]), {}
    for name, branch in fresh.items():
        if isinstance(branch, dict):
            found[name] = _conformed(saved.get(name, {}), branch, count)
        else:
            first = branch[:1].cpu().expand(count, *branch.shape[1:])
            leaf = saved.get(name, first).to(branch.dtype)
            found[name] = leaf[:, 0] if leaf.shape[1:] == (1, *branch.shape[1:]) else leaf
    return found
