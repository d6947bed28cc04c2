"""What an environment written in tensors provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtd.arrays import Array
from torchtd.envs.sampling import Categorical, start_states
from torchtd.exact import MDP
from torchtd.keys import Defaults

type Sketch = list[list[tuple[float, float]]]
"""Lines through points (x, y) of the unit square. A line of one point is a dot."""


@dataclass(frozen=True, eq=False)
class Spaces:
    """An environment's actions and observations.

    Attributes:
        num_actions: how many actions there are. They are numbered from 0.
        low: the lower bounds, shaped like an observation. Features cover the box from `low` to
            `high`.
        high: the upper bounds, in the same shape.
        sizes: how many values each coordinate takes, if all are discrete. They count from 0.
        pixels: which coordinates are bytes from 0 to 255.
    """

    num_actions: int
    low: Array
    high: Array
    sizes: tuple[int, ...] | None = None
    pixels: Array | bool = False

    def __post_init__(self) -> None:
        low, high = (np.atleast_1d(x) for x in np.broadcast_arrays(self.low, self.high))
        vars(self).update(low=low, high=high)

    @classmethod
    def discrete(cls, num_actions: int, sizes: tuple[int, ...]) -> "Spaces":
        """Spaces in which coordinate i of an observation is a whole number below `sizes[i]`."""
        return cls(num_actions, np.full(len(sizes), -0.5), np.array(sizes) - 0.5, sizes)


class Task:
    """One environment, as pure functions of its state and of uniform draws from [0, 1).

    A state is a tensor, or a dictionary or tuple of them. To be batched and compiled, the
    functions must not read a tensor's value in Python: write `torch.where` for `if`.
    """

    spaces: Spaces
    """Its actions and observations. Every task must set this."""
    reset_draws = 0
    """How many uniform numbers `reset` is given."""
    step_draws = 0
    """How many uniform numbers `step` is given."""
    gamma = 0.99
    """The default of `env.gamma`."""
    time_limit: int | None = None
    """The default of `env.time_limit`."""
    terminates = True
    """Whether an episode can end by itself. If not, the task is a continuing one."""
    bounded = True
    """Whether observations stay within the bounds of `spaces`."""
    network = "mlp"
    """The option of `net` to use when `net=auto`, or when an algorithm's default is `mlp`.

    It is read from the class. A `net` that the user gives always wins.
    """
    coordinates: Sequence[str] = ()
    """What the numbers of an observation are called, in figures."""
    defaults: Defaults = ()
    """Defaults that suit this task, such as sizes and step sizes, in place of the general ones."""

    def reset(self, uniform: Tensor) -> Any:
        """An episode's first state, made from the `reset_draws` random numbers in `uniform`."""
        raise NotImplementedError

    def restart(self, state: Any, uniform: Tensor) -> Any:
        """The first state of the episode that follows one whose last state was `state`.

        Define it if something outlasts an episode. It is given as many draws as `reset`.
        """
        return self.reset(uniform)

    def step(self, state: Any, action: Tensor, uniform: Tensor) -> tuple[Any, Tensor, Tensor]:
        """Take one action, and return the next state, the reward and whether that terminated.

        `action` is an integer tensor that holds one action's number. `uniform` holds `step_draws`
        random numbers, which must be the step's only source of randomness.
        """
        raise NotImplementedError

    def observe(self, state: Any) -> Tensor:
        """What the agent is shown, shaped like `spaces.low`. By default it is the state itself."""
        return state

    def sketch(self, obs: Array) -> Sketch:
        """A drawing of one observation, for animations. Without one, its numbers are shown."""
        return []


class FiniteTask(Task):
    """A finite MDP in which the agent chooses the actions. It observes the state's number.

    Every state must offer every action.
    """

    reset_draws = step_draws = 1

    def __init__(self, mdp: MDP, like: Tensor) -> None:
        self.spaces = Spaces.discrete(mdp.num_actions, (mdp.num_states,))
        pair = mdp.outcomes.state * mdp.num_actions + mdp.outcomes.action
        o = mdp.outcomes.take(np.argsort(pair, kind="stable"))
        columns = {"state": o.next_state, "reward": o.reward, "terminal": o.terminal}
        self.outcomes = Categorical(np.sort(pair), o.prob, columns, like)
        self.starts = start_states(mdp.start, like)

    def reset(self, uniform: Tensor) -> Tensor:
        return self.starts.draw(torch.zeros_like(uniform[0]), uniform[0])["state"][None]

    def step(self, state: Tensor, action: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        drawn = self.outcomes.draw(state[0] * self.spaces.num_actions + action, uniform[0])
        return drawn["state"][None], drawn["reward"], drawn["terminal"] > 0
