"""Refuses a task whose steps depend on more than their arguments.

One task object serves all runs, and a compiled loop never calls it again. So such a task would
give wrong results, and give them in silence.
"""

import torch

from torchtd.blame import blaming, where, where_set
from torchtd.envs.global_generators import restored_afterwards
from torchtd.envs.placed import Placed
from torchtd.errors import InputError
from torchtd.naming import digest


def require_pure(placed: Placed) -> None:
    task, like = placed.task, placed.like
    name = type(task).__name__

    def episode(draw: float) -> str:
        """A digest of an episode's first step. Each run has torch's generator to itself."""
        torch.default_generator.manual_seed(0)
        state = placed.reset(like.new_full((placed.reset_draws,), draw))
        result = placed.step(state, like.long(), like.new_full((placed.step_draws,), draw))
        return digest([state, result, placed.observe(result[0])])

    with blaming(f"A trial step of {name} failed"), restored_afterwards():
        first = episode(0.3)
        before = {key: digest(x) for key, x in vars(task).items()}
        episode(0.6)
        changed = [key for key, x in vars(task).items() if digest(x) != before.get(key)]
        repeats = episode(0.3) == first
    if changed:
        raise InputError(
            f"{where_set(type(task), changed[0]) or where(task.step)}: {name} changes "
            f"self.{changed[0]}, but one task serves all runs. Keep whatever changes in the state, "
            "and draw from `uniform`."
        )
    if not repeats:
        raise InputError(
            f"{where(task.step)}: {name} gives different results for the same arguments. The "
            "likely cause: it draws from NumPy or `random`. Set reset_draws or step_draws, and use "
            "`uniform`."
        )
