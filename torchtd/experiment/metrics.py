"""What is measured at each evaluation point."""

from typing import TYPE_CHECKING, Any

import torch

from torchtd.engine import Runs
from torchtd.exact.mdp import Array
from torchtd.experiment.assembly import Assembly
from torchtd.experiment.control_metrics import ExactControl, GreedyTask, StartValue
from torchtd.experiment.meter import Meter, Point
from torchtd.experiment.prediction_metrics import prediction_meter
from torchtd.experiment.settings import Setting
from torchtd.functional import trainable
from torchtd.trees import Tree

if TYPE_CHECKING:
    from torchtd.experiment.gym_runs import GymRuns

FEW_WEIGHTS = 16


def make_meters(
    settings: list[Setting], seeds: range, assembly: Assembly, gym: "GymRuns | None"
) -> list[Meter]:
    problem, setting = assembly.problem, assembly.setting
    run_seeds = [*seeds] * len(settings)
    meters: list[Meter] = []
    if problem.chain:
        meters.append(prediction_meter(settings, seeds, assembly))
    elif problem.mdp:
        meters.append(ExactControl(assembly, problem.mdp, settings))
    elif problem.control and not setting["eval.episodes"]:
        pass
    elif gym:
        from torchtd.experiment.gym_metrics import GreedyGym, GymStartValue

        meters.append((GreedyGym if problem.control else GymStartValue)(assembly, run_seeds, gym))
    else:
        meters.append((GreedyTask if problem.control else StartValue)(assembly, run_seeds))
    if not problem.chain:
        meters.append(_Totals())
    if setting["algo.differential"]:
        meters.append(_AverageReward())
    return [*meters, _Weights(list(trainable(assembly.networks["value"])))]


class _Weights(Meter):
    """The weights' norm, and each weight if they are few."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        parts = [weights[name].reshape(runs.count, -1) for name in self.names]
        norms = [torch.linalg.vector_norm(part, dim=1, dtype=torch.float64) for part in parts]
        found = {"weight_norm": torch.stack(norms).norm(dim=0).numpy(force=True)}
        if sum(part.shape[1] for part in parts) <= FEW_WEIGHTS:
            each = torch.cat(parts, 1).T.numpy(force=True)
            found |= {f"w{i}": w for i, w in enumerate(each, 1)}
        return found


class _AverageReward(Meter):
    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        learned = runs.read("learner", "memory", "average_reward") * weights.get("reward_scale", 1)
        return {"average_reward": learned.numpy(force=True)}


class _Totals(Meter):
    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        totals = runs.read("source", "totals")
        found = {
            "total_steps": runs.read("step"),
            "total_episodes": runs.read("episodes"),
            "total_reward": totals["reward"],
            "total_return": totals["episodes"][:, 0],
            "total_length": totals["episodes"][:, 1],
            LARGEST_REWARD: totals["largest_reward"],
        }
        return {name: x.numpy(force=True).copy() for name, x in found.items()}


LARGEST_REWARD = "total_largest_reward"

RATIOS_OF_TOTALS: dict[str, Any] = {
    "episode_return": ("total_return", "total_episodes"),
    "episode_length": ("total_length", "total_episodes"),
    "reward_rate": ("total_reward", "total_steps"),
}
"""Metrics that average over the time since the last point: the growth of one total per another."""
