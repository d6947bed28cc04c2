"""What is measured at each evaluation point."""

from collections.abc import Callable
from typing import Any

import torch

from torchtd.engine import Runs
from torchtd.exact.mdp import Array
from torchtd.experiment.assembly import Assembly
from torchtd.experiment.control_metrics import ExactControl, GreedyGym, GreedyTask, StartValue
from torchtd.experiment.prediction_metrics import prediction_meter
from torchtd.experiment.settings import Setting
from torchtd.functional import trainable
from torchtd.trees import Tree

type Meter = Callable[[Tree, Runs], dict[str, Array]]
"""From the runs and their value networks' weights to metrics, each `[runs]`."""

FEW_WEIGHTS = 16


def make_meters(settings: list[Setting], seeds: range, assembly: Assembly) -> list[Meter]:
    problem, setting = assembly.problem, assembly.setting
    run_seeds = [*seeds] * len(settings)
    meters: list[Meter] = []
    if problem.chain:
        meters.append(prediction_meter(settings, seeds, assembly))
    elif not problem.control:
        meters.append(StartValue(assembly, run_seeds))
    elif problem.mdp:
        meters.append(ExactControl(assembly, problem.mdp))
    elif setting["eval.episodes"]:
        meters.append((GreedyTask if problem.task else GreedyGym)(assembly, run_seeds))
    if not problem.chain:
        meters.append(_totals)
    if setting["algo.differential"]:
        meters.append(_average_reward)
    return [*meters, _Weights(list(trainable(assembly.networks["value"])))]


class _Weights:
    """The weights' norm, and each weight if they are few."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def __call__(self, weights: Tree, runs: Runs) -> dict[str, Array]:
        parts = [weights[name].reshape(runs.count, -1) for name in self.names]
        norms = [torch.linalg.vector_norm(part, dim=1, dtype=torch.float64) for part in parts]
        found = {"weight_norm": torch.stack(norms).norm(dim=0).numpy(force=True)}
        if sum(part.shape[1] for part in parts) <= FEW_WEIGHTS:
            each = torch.cat(parts, 1).T.numpy(force=True)
            found |= {f"w{i}": w for i, w in enumerate(each, 1)}
        return found


def _average_reward(weights: Tree, runs: Runs) -> dict[str, Array]:
    return {"average_reward": runs.read("learner", "memory", "average_reward").numpy(force=True)}


def _totals(weights: Tree, runs: Runs) -> dict[str, Array]:
    totals = runs.read("source", "totals")
    found = {
        "total_steps": runs.read("step"),
        "total_episodes": runs.read("episodes"),
        "total_reward": totals["reward"],
        "total_return": totals["episodes"][:, 0],
        "total_length": totals["episodes"][:, 1],
    }
    return {name: x.numpy(force=True) for name, x in found.items()}


RATIOS_OF_TOTALS: dict[str, Any] = {
    "episode_return": ("total_return", "total_episodes"),
    "episode_length": ("total_length", "total_episodes"),
    "reward_rate": ("total_reward", "total_steps"),
}
"""Metrics that average over the time since the last point: the growth of one total per another."""
