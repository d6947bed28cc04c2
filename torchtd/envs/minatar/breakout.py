"""Breakout: keep a ball in play with a paddle, and break the bricks with it."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtd.envs.minatar.game import (
    LAST,
    LEFT,
    NOTHING,
    RIGHT,
    SIDE,
    Game,
    cell,
    entrance,
    horizontal,
    on_grid,
    rows,
    whole,
)

WALL_TOP, WALL_BOTTOM = 1, 3


class State(NamedTuple):
    paddle: Tensor
    """Its column."""
    row: Tensor
    column: Tensor
    down: Tensor
    """The ball's vertical direction."""
    across: Tensor
    """The ball's horizontal direction."""
    last_row: Tensor
    last_column: Tensor
    ploughing: Tensor
    """Whether the ball aimed at a brick in the last step. It then passes through the next."""
    bricks: Tensor


class Breakout(Game):
    actions, channels, reset_draws = (NOTHING, LEFT, RIGHT), 4, 1

    def reset(self, uniform: Tensor) -> State:
        row, (column, across) = whole(WALL_BOTTOM), entrance(uniform[0])
        return State(
            paddle=whole(4),
            row=row,
            column=column,
            down=whole(1),
            across=across,
            last_row=row,
            last_column=column,
            ploughing=whole(0),
            bricks=_wall(),
        )

    def step(self, state: State, action: Tensor, uniform: Tensor) -> tuple[State, Tensor, Tensor]:
        paddle = (state.paddle + horizontal(action)).clamp(0, LAST)

        # The ball aims at the next cell on its diagonal. It bounces off the sides.
        row, column = state.row + state.down, state.column + state.across
        across = torch.where(on_grid(column), state.across, -state.across)
        column = column.clamp(0, LAST)
        target = cell(row, column)

        at_brick = (target & (state.bricks == 1)).any()
        breaks = at_brick & (state.ploughing == 0)
        bricks = torch.where(target & breaks, 0, state.bricks)

        # The paddle returns the ball from below it, or else with its edge.
        at_bottom = row == LAST
        bricks = torch.where(at_bottom & (state.bricks.amax() == 0), _wall(), bricks)
        from_below = at_bottom & (paddle == state.column)
        with_edge = at_bottom & (paddle == column) & ~from_below

        bounces = (row < 0) | breaks | from_below | with_edge
        state = State(
            paddle=paddle,
            row=torch.where(bounces, state.row, row),
            column=column,
            down=torch.where(bounces, -state.down, state.down),
            across=torch.where(with_edge, -across, across),
            last_row=state.row,
            last_column=state.column,
            ploughing=at_brick.int(),
            bricks=bricks,
        )
        return state, breaks.int(), at_bottom & ~bounces

    def show(self, state: State) -> list[Tensor]:
        ball, trail = cell(state.row, state.column), cell(state.last_row, state.last_column)
        return [cell(LAST, state.paddle), ball, trail, state.bricks == 1]


def _wall() -> Tensor:
    return ((rows() >= WALL_TOP) & (rows() <= WALL_BOTTOM)).int().repeat(1, SIDE)
