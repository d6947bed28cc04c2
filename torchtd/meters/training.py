"""Chooses a batch's meters. Those that read the state of training itself are here."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import torch

from torchtd.arrays import Array
from torchtd.building.assembly import Assembly
from torchtd.config.schema import Setting
from torchtd.engine import Runs
from torchtd.errors import InputError
from torchtd.functional import trainable
from torchtd.meters.base import About, Meter, Point
from torchtd.meters.control import ExactControl, GreedyTask, StartValue
from torchtd.meters.prediction import prediction_meter
from torchtd.meters.probing import Probing
from torchtd.meters.readout import Readout, Tasks
from torchtd.meters.value_error import METRICS, SampledError
from torchtd.naming import short
from torchtd.store.diagnostics import DIAGNOSTICS
from torchtd.store.statistics import LARGEST_REWARD, is_single_weight
from torchtd.trees import Tree

if TYPE_CHECKING:
    from torchtd.experiment.gym_runs import GymRuns

FEW_WEIGHTS = 16
_COLUMNS = ("step", "seed", "setting", "diverged", "folder", "algo", "env", "net")
"""Those that a result's frame has besides the metrics."""


def make_meters(
    settings: list[Setting], seeds: range, assembly: Assembly, gym: "GymRuns | None"
) -> list[Meter]:
    """The meters of a batch. The first is the one that knows the true values, if any does."""
    problem, setting = assembly.problem, assembly.setting
    run_seeds = [*seeds] * len(settings)
    meters: list[Meter] = []
    wanted = not setting.metrics or METRICS.keys() & {*setting.metrics}
    if wanted and setting.eval.playout_seconds and not (problem.mdp or problem.control):
        meters.append(SampledError(Readout(assembly), settings))
    if problem.chain:
        meters.append(prediction_meter(settings, seeds, assembly))
    elif problem.mdp:
        meters.append(ExactControl(assembly, problem.mdp, settings))
    elif problem.control and not setting.eval.episodes:
        pass
    elif gym:
        from torchtd.meters.gym import GreedyGym, GymStartValue

        meters.append((GreedyGym if problem.control else GymStartValue)(assembly, run_seeds, gym))
    else:
        meters.append((GreedyTask if problem.control else StartValue)(assembly, settings, seeds))
    if not problem.chain:
        meters.append(_Totals(setting.num_envs))
    if setting.algo.learns_average_reward:
        meters.append(_AverageReward())
    readout = Readout(assembly)
    meters += [Probing("torchtd.metrics.WeightNorm", readout, run_seeds), _EachWeight(readout)]
    for part in setting.metrics or ():
        if short(part) != part:
            own = Probing(part, readout, run_seeds, Tasks(assembly, settings, seeds))
            meters.append(_with_free_name(own, meters))
    return meters


def _with_free_name(new: Probing, meters: list[Meter]) -> Probing:
    reserved = (
        new.name in (*_COLUMNS, *DIAGNOSTICS, "quantiles")
        or not new.name.isidentifier()
        or new.name.startswith("total_")
        or is_single_weight(new.name)
    )
    if reserved or any(new.name in meter.about for meter in meters):
        raise InputError(
            f"The metric {new.part} would be called {new.name}, which cannot be used. Give it a "
            "class or a function with a name of its own."
        )
    return new


class _EachWeight(Meter):
    """Reports each weight as a metric `w1`, `w2`, …, if there are at most `FEW_WEIGHTS`."""

    def __init__(self, readout: Readout) -> None:
        trained = trainable(readout.network)
        self.names = (
            list(trained) if sum(w.numel() for w in trained.values()) <= FEW_WEIGHTS else []
        )

    def serves(self, wanted: Collection[str]) -> bool:
        return any(map(is_single_weight, wanted))

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        parts = [weights[name].reshape(runs.count, -1) for name in self.names]
        each = torch.cat(parts, 1).T.numpy(force=True) if parts else ()
        return {f"w{i}": w for i, w in enumerate(each, 1)}


class _AverageReward(Meter):
    about: Mapping[str, About] = {"average_reward": About("average reward", "higher")}

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        learned = runs.read("learner", "carried", "average_reward") * weights.get("reward_scale", 1)
        return {"average_reward": learned.numpy(force=True)}


class _Totals(Meter):
    """Sums since the start, over all of a run's environments. The history takes their ratios."""

    about: Mapping[str, About] = {
        "episode_return": About("episode return", "higher", 3),
        "episode_length": About("steps per episode"),
        "reward_rate": About("reward rate", "higher", 2),
    }

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs

    def serves(self, wanted: Collection[str]) -> bool:
        return True  # They cost little.

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        totals = runs.read("source", "totals")
        reward, episodes, largest = (
            totals[name].reshape(runs.count, self.num_envs, -1)
            for name in ("reward", "episodes", "largest_reward")
        )
        found = {
            "total_steps": runs.read("step").long() * self.num_envs,
            "total_episodes": runs.read("episodes").clone(),
            "total_reward": reward.sum((1, 2)),
            "total_return": episodes[..., 0].sum(1),
            "total_length": episodes[..., 1].sum(1),
            LARGEST_REWARD: largest.amax((1, 2)),
        }
        return {name: x.numpy(force=True) for name, x in found.items()}
