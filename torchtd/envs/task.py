"""What an environment written in tensors provides."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchtd.envs.sampling import Categorical, start_states
from torchtd.exact import MDP
from torchtd.exact.mdp import Array


@dataclass(frozen=True, eq=False)
class Spaces:
    """An environment's actions and observations.

    Attributes:
        low, high: bounds shaped like an observation, which features cover.
        sizes: how many values each coordinate takes, if all are discrete. They count from 0.
        pixels: which coordinates are bytes from 0 to 255.
    """

    num_actions: int
    low: Array
    high: Array
    sizes: tuple[int, ...] | None = None
    pixels: Array | bool = False

    @classmethod
    def discrete(cls, num_actions: int, sizes: tuple[int, ...]) -> "Spaces":
        return cls(num_actions, np.full(len(sizes), -0.5), np.array(sizes) - 0.5, sizes)


class Task:
    """One environment, as pure functions of its state and of uniform draws."""

    spaces: Spaces
    reset_draws: int
    step_draws = 0
    bounded = True
    """Whether observations stay within the bounds of `spaces`."""

    def reset(self, uniform: Tensor) -> Tensor:
        raise NotImplementedError

    def step(self, state: Tensor, action: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next state, the reward, and whether the episode terminated."""
        raise NotImplementedError

    def observe(self, state: Tensor) -> Tensor:
        return state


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
