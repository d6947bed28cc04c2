"""Asterix: collect the treasures that cross the grid, and avoid the enemies."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtd.envs.minatar.game import (
    DOWN,
    GONE,
    LAST,
    LEFT,
    NOTHING,
    RIGHT,
    SIDE,
    UP,
    Game,
    advance,
    cell,
    columns,
    count,
    entrance,
    horizontal,
    integer_below,
    numbers,
    remove,
    tick,
    vertical,
    whole,
)

TOP, BOTTOM = 1, 8
"""The first and the last of the rows that are in play."""
ARRIVAL_INTERVAL, MOVEMENT_INTERVAL = 10, 5
STEPS_PER_LEVEL, TOP_LEVEL = 102, 9
TREASURE_SHARE = 1 / 3


class Objects(NamedTuple):
    """Treasures and enemies. Each row of the grid is one slot."""

    column: Tensor
    direction: Tensor
    treasure: Tensor


class State(NamedTuple):
    row: Tensor
    column: Tensor
    objects: Objects
    arrival_timer: Tensor
    movement_timer: Tensor
    ramp: Tensor
    """The steps that have counted towards ramping."""


class Asterix(Game):
    actions, channels, step_draws = (NOTHING, LEFT, UP, RIGHT, DOWN), 4, 3

    def reset(self, uniform: Tensor) -> State:
        return State(
            row=whole(5),
            column=whole(5),
            objects=Objects(whole(GONE, SIDE), whole(0, SIDE), whole(0, SIDE)),
            arrival_timer=whole(ARRIVAL_INTERVAL),
            movement_timer=whole(MOVEMENT_INTERVAL),
            ramp=whole(0),
        )

    def step(self, state: State, action: Tensor, uniform: Tensor) -> tuple[State, Tensor, Tensor]:
        level = state.ramp // STEPS_PER_LEVEL
        arrives, moves = state.arrival_timer == 0, state.movement_timer == 0
        objects = _with_arrival(state.objects, arrives, uniform)
        row = (state.row + vertical(action)).clamp(TOP, BOTTOM)
        column = (state.column + horizontal(action)).clamp(0, LAST)

        # The player meets an object before it moves, or after. A row has only one.
        moved = advance(objects.column, objects.direction * moves)
        met = (numbers(SIDE) == row) & ((objects.column == column) | (moved == column))
        collected, caught = met & (objects.treasure == 1), met & (objects.treasure == 0)

        arrival_timer = torch.where(arrives, ARRIVAL_INTERVAL - level, state.arrival_timer)
        movement_timer = torch.where(moves, MOVEMENT_INTERVAL - level // 2, state.movement_timer)
        state = State(
            row=row,
            column=column,
            objects=objects._replace(column=remove(moved, collected)),
            arrival_timer=tick(arrival_timer),
            movement_timer=tick(movement_timer),
            ramp=(state.ramp + int(self.ramping)).clamp(max=TOP_LEVEL * STEPS_PER_LEVEL),
        )
        return state, count(collected), caught.any()

    def show(self, state: State) -> list[Tensor]:
        column, direction, treasure = (x[:, None] for x in state.objects)
        objects, trails = columns() == column, columns() == column - direction
        player = cell(state.row, state.column)
        return [player, objects & (treasure == 0), trails, objects & (treasure == 1)]


def _with_arrival(objects: Objects, arrives: Tensor, uniform: Tensor) -> Objects:
    """A new object takes one of the free rows, if there is any."""
    side, kind, place = uniform
    row = numbers(SIDE)
    free = (objects.column == GONE) & (row >= TOP) & (row <= BOTTOM)
    free_above = count(free & (row < row[:, None]), dim=1)
    taken = arrives & free & (free_above == integer_below(count(free), place))
    new = Objects(*entrance(side), treasure=(kind < TREASURE_SHARE).int())
    return Objects(*(torch.where(taken, x, old) for x, old in zip(new, objects, strict=True)))
