"""Evaluation of a greedy policy on a task, as a program of its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchtd.engine import Program, over_runs
from torchtd.envs.task import Task
from torchtd.policies import greedy, sample
from torchtd.trees import Tree, choose, leaves


def start(at: Any, like: Tensor) -> Tree:
    """One run's first state. `at` holds the task's first state in each of the episodes."""
    zeros = like.new_zeros(len(leaves(at)[0]))
    return {
        "step": like.new_zeros((), dtype=torch.int32),
        "at": at,
        "total": zeros,
        "over": zeros > 0,
        "discount": zeros + 1,
        "unearned": zeros,
        "excess": zeros,
    }


def program(
    task_of: Callable[[Tree], Task],
    values: Callable[[Tree, Tensor], Tensor],
    episodes: int,
    draws: int,
) -> Program:
    """A program that plays greedy episodes side by side, with the weights `context["weights"]`.

    The episodes have random streams of their own, apart from those of training.

    An episode's `excess` is the greedy value of its first state minus its discounted return, so it
    measures overestimation. Until the episode ends, the value of the present state stands in for
    the rest of that return.

    Args:
        task_of: builds a run's task from `context["hyper"]`.
        draws: how many uniform numbers one step of the task needs.
    """

    def step(state: Tree, context: Tree, noise: dict[str, Tensor]) -> Tree:
        task, uniform = task_of(context["hyper"]), noise["evaluation"].view(episodes, -1)

        def move(episode: Tree, action: Tensor, value: Tensor, uniform: Tensor) -> Tree:
            at, reward, terminated = task.step(episode["at"], action, uniform)
            total = episode["total"] + torch.where(episode["over"], 0, reward)
            over = episode["over"] | terminated
            discount = episode["discount"]
            before = torch.where(state["step"] == 0, value, episode["unearned"])
            unearned = before - torch.where(episode["over"], 0, discount * reward)
            return {
                "at": choose(over, episode["at"], at),
                "total": total,
                "over": over,
                "discount": context["gamma"] * discount,
                "unearned": unearned,
                "excess": torch.where(over, unearned, before - discount * value),
            }

        q = values(context["weights"], over_runs(task.observe, state["at"]))
        playing = {name: x for name, x in state.items() if name != "step"}
        return over_runs(move, playing, sample(greedy(q), uniform[:, 0]), q.amax(1), uniform[:, 1:])

    return Program(
        step, {"evaluation": episodes * (1 + draws)}, lambda state, _: ~state["over"].all()
    )
