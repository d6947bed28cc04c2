"""Space Invaders: shoot the marching aliens, and dodge their bombs."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtd.envs.minatar.game import (
    FIRE,
    LAST,
    LEFT,
    NOTHING,
    RIGHT,
    SIDE,
    Game,
    cell,
    columns,
    count,
    horizontal,
    rows,
    tick,
    whole,
)

SHOT_INTERVAL, BOMB_INTERVAL = 5, 10
SLOWEST_MARCH, FASTEST_MARCH = 12, 6


class State(NamedTuple):
    cannon: Tensor
    """Its column."""
    aliens: Tensor
    """A plane of 0s and 1s, as are the shots and the bombs."""
    shots: Tensor
    bombs: Tensor
    direction: Tensor
    """That of all the aliens."""
    march_interval: Tensor
    march_timer: Tensor
    shot_timer: Tensor
    bomb_timer: Tensor


class SpaceInvaders(Game):
    actions, channels = (NOTHING, LEFT, RIGHT, FIRE), 6

    def reset(self, uniform: Tensor) -> State:
        return State(
            cannon=whole(5),
            aliens=_wave(),
            direction=whole(-1),
            shots=whole(0, SIDE, SIDE),
            bombs=whole(0, SIDE, SIDE),
            march_interval=whole(SLOWEST_MARCH),
            march_timer=whole(SLOWEST_MARCH),
            shot_timer=whole(0),
            bomb_timer=whole(BOMB_INTERVAL),
        )

    def step(self, state: State, action: Tensor, uniform: Tensor) -> tuple[State, Tensor, Tensor]:
        fires = (action == FIRE) & (state.shot_timer == 0)
        marches, drops = state.march_timer == 0, state.bomb_timer == 0
        column = (state.cannon + horizontal(action)).clamp(0, LAST)
        cannon = cell(LAST, column)
        shots = (state.shots | (cannon & fires)).roll(-1, 0) * (rows() < LAST)
        bombs = state.bombs.roll(1, 0) * (rows() > 0)

        aliens, direction, landed = _march(state.aliens, state.direction, marches)
        struck = (cannon * (bombs | state.aliens | aliens)).amax() == 1
        bombs = bombs | (_bomber(aliens, column) & drops)

        hits = shots & aliens
        aliens, shots = aliens - hits, shots - hits
        cleared = aliens.amax() == 0

        pace = state.march_interval.minimum(count(state.aliens))
        hastens = cleared & (state.march_interval > FASTEST_MARCH) & self.ramping
        state = State(
            cannon=column,
            aliens=torch.where(cleared, _wave(), aliens),
            direction=direction,
            shots=shots,
            bombs=bombs,
            march_interval=state.march_interval - hastens.int(),
            march_timer=tick(torch.where(marches, pace, state.march_timer)),
            shot_timer=tick(torch.where(fires, SHOT_INTERVAL, state.shot_timer)),
            bomb_timer=tick(torch.where(drops, BOMB_INTERVAL, state.bomb_timer)),
        )
        return state, count(hits), struck | landed

    def show(self, state: State) -> list[Tensor]:
        aliens, shots, bombs = state.aliens == 1, state.shots == 1, state.bombs == 1
        leftward, rightward = aliens & (state.direction < 0), aliens & (state.direction > 0)
        return [cell(LAST, state.cannon), aliens, leftward, rightward, shots, bombs]


def _wave() -> Tensor:
    return ((rows() <= 3) & (columns() >= 2) & (columns() <= 7)).int()


def _march(aliens: Tensor, direction: Tensor, marches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The aliens, their direction, and whether they had to descend from the last row."""
    leftward = direction < 0
    turns = marches & (torch.where(leftward, aliens[:, 0], aliens[:, LAST]).amax() == 1)
    advanced = torch.where(leftward, aliens.roll(-1, 1), aliens.roll(1, 1))
    moved = torch.where(turns, aliens.roll(1, 0), torch.where(marches, advanced, aliens))
    return moved, torch.where(turns, -direction, direction), turns & (aliens[LAST].amax() == 1)


def _bomber(aliens: Tensor, cannon: Tensor) -> Tensor:
    """The plane that marks the lowest alien of the column nearest the cannon. Left wins a tie."""
    nearness = 2 * (SIDE - (columns() - cannon).abs()) + (columns() < cannon)
    rank = aliens * (SIDE * nearness + rows())
    return rank == rank.amax()
