"""A MinAtar game as a task: its action set, its sticky actions and its frames."""

from functools import reduce
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchtd.envs.minatar.asterix import Asterix
from torchtd.envs.minatar.breakout import Breakout
from torchtd.envs.minatar.freeway import EPISODE_STEPS, Freeway
from torchtd.envs.minatar.game import ALL_ACTIONS, NOTHING, SIDE, Game, numbers, whole
from torchtd.envs.minatar.seaquest import Seaquest
from torchtd.envs.minatar.space_invaders import SpaceInvaders
from torchtd.envs.task import Spaces, Task
from torchtd.functional import Scalar
from torchtd.keys import SHARE, Choice

GAMES: dict[str, type[Game]] = {
    "asterix": Asterix,
    "breakout": Breakout,
    "freeway": Freeway,
    "seaquest": Seaquest,
    "space_invaders": SpaceInvaders,
}


class State(NamedTuple):
    game: Any
    last_action: Tensor


class MinAtar(Task):
    """One of five small arcade games.

    It shows frames of 0s and 1s, `[row, column, channel]`, in bytes. The defaults are those of
    the ids `MinAtar/…-v1`.

    Args:
        game: asterix, breakout, freeway, seaquest or space_invaders.
        sticky_prob: the probability that the last action is repeated, whatever the agent chooses.
        ramping: whether Asterix, Seaquest and Space Invaders get harder as an episode goes on.
        minimal_actions: offer only the actions that the game distinguishes, and not all six.
    """

    network = "conv"
    defaults = (
        # The decay that suits the classic tasks would end long before these runs do.
        {
            "when": {"net": "conv", "rollouts": False},
            "set": {"optim.decay_steps": 0, "optim.decay_to": 0},
        },
        {"when": {"env.time_limit": [None, 0]}, "set": {"eval.max_steps": EPISODE_STEPS}},
    )

    def __init__(
        self,
        game: Annotated[str, Choice([*GAMES])] = "breakout",
        sticky_prob: Annotated[Scalar, SHARE] = 0.1,
        ramping: bool = True,
        minimal_actions: bool = True,
    ) -> None:
        self.game = GAMES[Choice([*GAMES])("game", game)](ramping)
        self.sticky_prob = sticky_prob
        self.actions = self.game.actions if minimal_actions else ALL_ACTIONS
        shape = SIDE, SIDE, self.game.channels
        self.spaces = Spaces(len(self.actions), np.zeros(shape), np.ones(shape))
        self.reset_draws, self.step_draws = self.game.reset_draws, 1 + self.game.step_draws

    def reset(self, uniform: Tensor) -> State:
        return State(self.game.reset(uniform), whole(NOTHING))

    def restart(self, state: State, uniform: Tensor) -> State:
        """An episode's first step may repeat the last action of the episode before."""
        return State(self.game.reset(uniform), state.last_action)

    def step(self, state: State, action: Tensor, uniform: Tensor) -> tuple[State, Tensor, Tensor]:
        sticks = uniform[0] < self.sticky_prob
        action = torch.where(sticks, state.last_action, self._meant_by(action.int()))
        game, reward, ended = self.game.step(state.game, action, uniform[1:])
        return State(game, action), reward, ended

    def observe(self, state: State) -> Tensor:
        """The planes meet as the bits of one integer, since compiled code stacks flags slowly."""
        planes = self.game.show(state.game)
        bits = reduce(torch.add, (plane.int() * 2**channel for channel, plane in enumerate(planes)))
        return (bits[..., None].bitwise_right_shift(numbers(len(planes))) & 1).to(torch.uint8)

    def _meant_by(self, choice: Tensor) -> Tensor:
        """The action at this position of the action set."""
        action = choice
        for position, number in enumerate(self.actions):
            if position != number:
                action = torch.where(choice == position, number, action)
        return action
