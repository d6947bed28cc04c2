"""Evaluation of a greedy policy on a task, as a program of its own."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchtd.engine import Program
from torchtd.envs.task import Task
from torchtd.policies import greedy, sample
from torchtd.trees import Tree


def start(at: Tensor) -> Tree:
    """One run's state, from each episode's first."""
    zeros = torch.zeros_like(at[:, 0])
    return {
        "step": zeros.new_zeros((), dtype=torch.int32),
        "at": at,
        "total": zeros,
        "over": zeros > 0,
    }


def program(task: Task, values: Callable[[Tree, Tensor], Tensor], episodes: int) -> Program:
    """Plays the episodes side by side with `given["weights"]`, on streams of their own."""

    def step(state: Tree, given: Tree, noise: dict[str, Tensor]) -> Tree:
        uniform = noise["evaluation"].view(episodes, -1)
        q = values(given["weights"], torch.func.vmap(task.observe)(state["at"]))
        action = sample(greedy(q), uniform[:, 0])
        at, reward, terminated = torch.func.vmap(task.step)(state["at"], action, uniform[:, 1:])
        total = state["total"] + torch.where(state["over"], 0, reward)
        over = state["over"] | terminated
        return {"at": torch.where(over[:, None], state["at"], at), "total": total, "over": over}

    draws = {"evaluation": episodes * (1 + task.step_draws)}
    return Program(step, draws, lambda state, given: ~state["over"].all())
