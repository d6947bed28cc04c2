"""Freeway: lead a chicken across eight lanes of traffic, as often as time allows."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtd.envs.minatar.game import (
    DOWN,
    LAST,
    NOTHING,
    SIDE,
    UP,
    Game,
    cell,
    columns,
    cycle,
    integer_below,
    numbers,
    tick,
    vertical,
    whole,
)

LANES, CHICKEN_COLUMN = 8, 4
CHICKEN_INTERVAL, LONGEST_DELAY = 3, 5
EPISODE_STEPS = 2501


class Traffic(NamedTuple):
    """How the cars move. Each lane is one slot."""

    direction: Tensor
    delay: Tensor
    timer: Tensor


class State(NamedTuple):
    chicken: Tensor
    """Its row."""
    chicken_timer: Tensor
    cars: Tensor
    """Their columns."""
    traffic: Traffic
    steps: Tensor


class Freeway(Game):
    actions, channels = (NOTHING, UP, DOWN), 2 + LONGEST_DELAY
    reset_draws = step_draws = LANES

    def reset(self, uniform: Tensor) -> State:
        return State(
            chicken=whole(LAST),
            chicken_timer=whole(CHICKEN_INTERVAL),
            cars=whole(0, LANES),
            traffic=_traffic(uniform),
            steps=whole(0),
        )

    def step(self, state: State, action: Tensor, uniform: Tensor) -> tuple[State, Tensor, Tensor]:
        hop = vertical(action) * (state.chicken_timer == 0)
        chicken = (state.chicken + hop).clamp(max=LAST)
        crossed = chicken == 0
        pairs = zip(_traffic(uniform), state.traffic, strict=True)
        direction, delay, timer = (torch.where(crossed, new, old) for new, old in pairs)

        # A car hits the chicken before it moves, or after.
        cars = _wrapped(state.cars + direction * (timer == 0))
        in_the_way = (state.cars == CHICKEN_COLUMN) | (cars == CHICKEN_COLUMN)
        hit = (in_the_way & (numbers(LANES) + 1 == chicken)).any()

        state = State(
            chicken=torch.where(crossed | hit, LAST, chicken),
            chicken_timer=tick(torch.where(hop != 0, CHICKEN_INTERVAL, state.chicken_timer)),
            cars=cars,
            traffic=Traffic(direction, delay, cycle(timer, delay)),
            steps=state.steps + 1,
        )
        return state, crossed.int(), state.steps >= EPISODE_STEPS

    def show(self, state: State) -> list[Tensor]:
        cars, behind = state.cars, _wrapped(state.cars - state.traffic.direction)
        cars = _in_lanes(columns() == cars[:, None])
        trails = _in_lanes((columns() == behind[:, None]) * state.traffic.delay[:, None])
        by_delay = [trails == delay for delay in range(1, LONGEST_DELAY + 1)]
        return [cell(state.chicken, whole(CHICKEN_COLUMN)), cars, *by_delay]


def _traffic(uniform: Tensor) -> Traffic:
    """Each lane's draw picks one of the ten pairs of a direction and a delay."""
    pair = integer_below(2 * LONGEST_DELAY, uniform)
    rightward = (pair >= LONGEST_DELAY).int()
    delay = 1 + pair - LONGEST_DELAY * rightward
    return Traffic(2 * rightward - 1, delay, timer=delay)


def _wrapped(column: Tensor) -> Tensor:
    return torch.where(column < 0, LAST, torch.where(column == SIDE, 0, column))


def _in_lanes(road: Tensor) -> Tensor:
    """The plane that has the road between an empty first row and an empty last one."""
    return torch.nn.functional.pad(road, (0, 0, 1, 1))
