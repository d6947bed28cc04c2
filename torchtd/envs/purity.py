"""Refuses a task whose steps depend on more than their arguments.

One task object serves all runs, and a compiled loop never calls it again. So such a task would
give wrong results, and give them in silence.
"""

import torch

from torchtd.attributes import assignments
from torchtd.blame import blaming, place, where
from torchtd.envs.global_generators import restored_afterwards
from torchtd.envs.placed import Placed
from torchtd.envs.task import Task
from torchtd.errors import InputError
from torchtd.naming import digest


def require_pure(placed: Placed) -> None:
    task, like = placed.task, placed.like
    name = type(task).__name__

    def episode(draw: float) -> str:
        """A digest of an episode's first step. Each run has torch's generator to itself."""
        torch.default_generator.manual_seed(0)
        draws = like.new_full((placed.reset_draws,), draw)
        state = placed.reset(draws)
        result = placed.step(state, like.long(), like.new_full((placed.step_draws,), draw))
        return digest([state, result, placed.observe(result[0]), placed.restart(result[0], draws)])

    with blaming(f"A trial step of {name} failed"), restored_afterwards():
        first = episode(0.3)
        before = {key: digest(x) for key, x in vars(task).items()}
        episode(0.6)
        changed = [key for key, x in vars(task).items() if digest(x) != before.get(key)]
        repeats = episode(0.3) == first
    if assigned := _assigned_in_steps(task) or [(where(task.step), key) for key in changed]:
        raise InputError(
            f"{assigned[0][0]}: {name} changes self.{assigned[0][1]}, but one task serves all "
            "runs. Keep whatever changes in the state, and draw from `uniform`."
        )
    if not repeats:
        raise InputError(
            f"{where(task.step)}: {name} gives different results for the same arguments. The "
            "likely cause: it draws from NumPy or `random`. Set reset_draws or step_draws, and use "
            "`uniform`."
        )


def _assigned_in_steps(task: Task) -> list[tuple[str, str]]:
    """Find the attributes that `reset`, `restart`, `step` or `observe` may assign to.

    The methods that they call count too. Each result is a place in the source, and the attribute's
    name.
    """
    reached = ["reset", "restart", "step", "observe"]
    for name in reached:
        if code := getattr(getattr(type(task), name, None), "__code__", None):
            reached += [x for x in code.co_names if x not in reached]
    return [
        (place(method.__code__.co_filename, line), name)
        for name, each in assignments(type(task)).items()
        for method, line in each
        if method.__name__ in reached
        and name in method.__code__.co_names
        and hasattr(task, str(name))
    ]
