"""Seaquest: shoot fish and submarines, pick up divers, and surface before the oxygen runs out.

Torpedoes, divers and enemies are each kept in a queue of slots, the newest first. A queue is so
long that whatever drops off its end has already gone.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtd.envs.minatar.game import (
    ALL_ACTIONS,
    FIRE,
    GONE,
    LAST,
    Game,
    advance,
    cell,
    cells,
    columns,
    count,
    cycle,
    entrance,
    horizontal,
    integer_below,
    numbers,
    remove,
    rows,
    tick,
    vertical,
    whole,
)

SURFACE, SEA_FLOOR, GAUGES = 0, 8, 9
"""Rows."""
TORPEDO_SLOTS, DIVER_SLOTS, ENEMY_SLOTS = 2, 2, 32
TORPEDO_INTERVAL, DIVER_INTERVAL, ENEMY_INTERVAL = 5, 30, 20
DIVER_DELAY, FIRING_DELAY = 5, 10
LONGEST_ENEMY_DELAY, SHORTEST_ENEMY_DELAY = 5, 2
FULL_OXYGEN, OXYGEN_PER_CELL, FULL_LOAD = 200, 20, 6
TOP_LEVEL, SUBMARINE_SHARE = 19, 1 / 3


class Things(NamedTuple):
    """The boat, or the slots of the torpedoes."""

    row: Tensor
    column: Tensor
    direction: Tensor


class Divers(NamedTuple):
    row: Tensor
    column: Tensor
    direction: Tensor
    timer: Tensor


class Enemies(NamedTuple):
    row: Tensor
    column: Tensor
    direction: Tensor
    timer: Tensor
    submarine: Tensor
    firing_timer: Tensor
    shell: Tensor
    """The column of a submarine's shell. It has one at a time, which may outlast it."""


class State(NamedTuple):
    boat: Things
    torpedoes: Things
    divers: Divers
    enemies: Enemies
    torpedo_timer: Tensor
    diver_timer: Tensor
    enemy_timer: Tensor
    oxygen: Tensor
    load: Tensor
    """The divers aboard. It can be negative."""
    level: Tensor


class Seaquest(Game):
    actions, channels, step_draws = ALL_ACTIONS, 10, 5

    def reset(self, uniform: Tensor) -> State:
        return State(
            boat=Things(whole(SURFACE), whole(5), whole(-1)),
            torpedoes=_empty(Things, TORPEDO_SLOTS),
            divers=_empty(Divers, DIVER_SLOTS),
            enemies=_empty(Enemies, ENEMY_SLOTS),
            torpedo_timer=whole(0),
            diver_timer=whole(DIVER_INTERVAL),
            enemy_timer=whole(ENEMY_INTERVAL),
            oxygen=whole(FULL_OXYGEN),
            load=whole(0),
            level=whole(0),
        )

    def step(self, state: State, action: Tensor, uniform: Tensor) -> tuple[State, Tensor, Tensor]:
        was_under = state.boat.row != SURFACE
        state = _enemy_arrives(state, uniform[:3])
        state = _diver_arrives(state, uniform[3:])
        state = _player_acts(state, action)
        state, shot = _torpedoes_move(state)
        state = _divers_move(state)
        state, rammed, struck = _enemies_move(state)
        state, bonus, lost = self._breathe(state, was_under)
        return state, shot + rammed + bonus, struck | lost

    def show(self, state: State) -> list[Tensor]:
        boat, torpedoes, divers, enemies = state.boat, state.torpedoes, state.divers, state.enemies
        submarine, gauges = enemies.submarine == 1, rows() == GAUGES
        return [
            cell(boat.row, boat.column),
            cell(boat.row, boat.column - boat.direction),
            cells(torpedoes.row, torpedoes.column),
            _trails(enemies) | _trails(divers),
            cells(enemies.row, enemies.shell),
            cells(enemies.row, remove(enemies.column, submarine)),
            cells(enemies.row, remove(enemies.column, ~submarine)),
            gauges & (columns() < state.oxygen // OXYGEN_PER_CELL),
            gauges & (columns() >= LAST - state.load) & (columns() < LAST),
            cells(divers.row, divers.column),
        ]

    def _breathe(self, state: State, was_under: Tensor) -> tuple[State, Tensor, Tensor]:
        """Also gives the reward for a full load, and whether the episode ends.

        It ends if the oxygen has run out, or if the boat surfaces with no load.
        """
        under = state.boat.row != SURFACE
        surfaces, empty, full = was_under & ~under, state.load == 0, state.load == FULL_LOAD
        refills = surfaces & ~empty
        bonus = (surfaces & full) * (state.oxygen // OXYGEN_PER_CELL)
        lost = (state.oxygen <= 0) | (surfaces & empty)
        state = state._replace(
            oxygen=torch.where(refills, FULL_OXYGEN, state.oxygen - under.int()),
            load=torch.where(refills, torch.where(full, -1, state.load - 1), state.load),
            level=(state.level + (refills & self.ramping)).clamp(max=TOP_LEVEL),
        )
        return state, bonus, lost


def _enemy_arrives(state: State, uniform: Tensor) -> State:
    """It stays away from a row in which an enemy heads the other way."""
    side, kind, depth = uniform
    enemies, due = state.enemies, state.enemy_timer == 0
    row, (column, direction) = 1 + integer_below(SEA_FLOOR, depth), entrance(side)
    opposed = (enemies.column != GONE) & (enemies.row == row) & (enemies.direction != direction)
    submarine = (kind < SUBMARINE_SHARE).int()
    new = Enemies(
        row, column, direction, _enemy_delay(state), submarine, whole(FIRING_DELAY), whole(GONE)
    )
    return state._replace(
        enemies=_queued(enemies, new, due & ~opposed.any()),
        enemy_timer=tick(torch.where(due, ENEMY_INTERVAL - state.level, state.enemy_timer)),
    )


def _diver_arrives(state: State, uniform: Tensor) -> State:
    side, depth = uniform
    due = state.diver_timer == 0
    new = Divers(1 + integer_below(SEA_FLOOR, depth), *entrance(side), whole(DIVER_DELAY))
    return state._replace(
        divers=_queued(state.divers, new, due),
        diver_timer=tick(torch.where(due, DIVER_INTERVAL, state.diver_timer)),
    )


def _player_acts(state: State, action: Tensor) -> State:
    across, fires = horizontal(action), (action == FIRE) & (state.torpedo_timer == 0)
    boat = Things(
        row=(state.boat.row + vertical(action)).clamp(SURFACE, SEA_FLOOR),
        column=(state.boat.column + across).clamp(0, LAST),
        direction=torch.where(across == 0, state.boat.direction, across),
    )
    return state._replace(
        boat=boat,
        torpedoes=_queued(state.torpedoes, boat, fires),
        torpedo_timer=tick(torch.where(fires, TORPEDO_INTERVAL, state.torpedo_timer)),
    )


def _torpedoes_move(state: State) -> tuple[State, Tensor]:
    """Each destroys the oldest fish in its new cell, or else the oldest submarine there."""
    torpedoes, enemies = state.torpedoes, state.enemies
    torpedoes = torpedoes._replace(column=advance(torpedoes.column, torpedoes.direction))
    met = _meetings(torpedoes, enemies)
    rank = met * (1 + numbers(ENEMY_SLOTS) + ENEMY_SLOTS * (1 - enemies.submarine))
    return _after_hits(state, torpedoes, enemies, met & (rank == rank.amax(1, keepdim=True)))


def _divers_move(state: State) -> State:
    """The boat picks up a diver before it moves, or after. The newer one has the first claim."""
    divers = state.divers
    column = advance(divers.column, divers.direction * (divers.timer == 0))
    met = _touches(state.boat, divers.row, divers.column, column)
    picked = met & (state.load + numbers(DIVER_SLOTS) * met[0] < FULL_LOAD)
    divers = divers._replace(column=remove(column, picked), timer=cycle(divers.timer, DIVER_DELAY))
    return state._replace(divers=divers, load=state.load + count(picked))


def _enemies_move(state: State) -> tuple[State, Tensor, Tensor]:
    """Also gives how many ran into a torpedo, and whether an enemy or a shell struck the boat.

    Fish, submarines and shells can all move at once, since no two compete for a torpedo.
    """
    old = state.enemies
    moves, fires = old.timer == 0, (old.submarine == 1) & (old.firing_timer == 0)
    column = advance(old.column, old.direction * moves)
    shell = torch.where(fires, column, old.shell)
    enemies = old._replace(
        column=column,
        timer=cycle(old.timer, _enemy_delay(state)),
        firing_timer=cycle(old.firing_timer, FIRING_DELAY),
        shell=advance(shell, old.direction),
    )
    by_enemy = _touches(state.boat, old.row, old.column, column)
    by_shell = _touches(state.boat, old.row, shell, enemies.shell)
    hits = _meetings(state.torpedoes, enemies) & moves
    return *_after_hits(state, state.torpedoes, enemies, hits), (by_enemy | by_shell).any()


def _enemy_delay(state: State) -> Tensor:
    return (LONGEST_ENEMY_DELAY - state.level // 2).clamp(min=SHORTEST_ENEMY_DELAY)


def _empty[Queue: (Things, Divers, Enemies)](kind: type[Queue], slots: int) -> Queue:
    return kind._make(whole(GONE if x in ("column", "shell") else 0, slots) for x in kind._fields)


def _queued[Queue: (Things, Divers, Enemies)](queue: Queue, new: Queue, joins: Tensor) -> Queue:
    """The queue with `new` at its front, if that joins it."""
    front = numbers(len(queue.row)) == 0
    pairs = zip(queue, new, strict=True)
    fields = (torch.where(joins, torch.where(front, x, old.roll(1)), old) for old, x in pairs)
    return type(queue)(*fields)


def _touches(boat: Things, row: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """Which of the things that move between two columns are in the boat's cell at either."""
    return (row == boat.row) & ((before == boat.column) | (after == boat.column))


def _meetings(torpedoes: Things, enemies: Enemies) -> Tensor:
    """Which share a cell, `[torpedo, enemy]`."""
    row, column = torpedoes.row[:, None], torpedoes.column[:, None]
    return (row == enemies.row) & (column == enemies.column) & (column != GONE)


def _after_hits(
    state: State, torpedoes: Things, enemies: Enemies, hits: Tensor
) -> tuple[State, Tensor]:
    """The state without the pairs that `hits` marks, `[torpedo, enemy]`, and their number."""
    spent = hits.any(1)
    torpedoes = torpedoes._replace(column=remove(torpedoes.column, spent))
    enemies = enemies._replace(column=remove(enemies.column, hits.any(0)))
    return state._replace(torpedoes=torpedoes, enemies=enemies), count(spent)


def _trails(things: Divers | Enemies) -> Tensor:
    return cells(things.row, things.column - things.direction)
