"""Players of the MinAtar games, who see only the frames. Each plays one episode.

A player is a function from a frame to one of the six actions. The good ones need only be good
enough to reach the parts of a game that random play never sees.
"""

import numpy as np

NOTHING, LEFT, UP, RIGHT, DOWN, FIRE = range(6)
MOVES = {NOTHING: (0, 0), LEFT: (0, -1), UP: (-1, 0), RIGHT: (0, 1), DOWN: (1, 0)}


def places(plane):
    return [divmod(x, 10) for x in np.flatnonzero(plane).tolist()]


def distance(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def towards(column, goal):
    return NOTHING if goal == column else LEFT if goal < column else RIGHT


def safest_move(at, goals, threats, rows):
    """The move that keeps clear of the threats in its row, and then comes nearest to a goal."""

    def cost(action):
        row = min(max(at[0] + MOVES[action][0], rows[0]), rows[-1])
        column = min(max(at[1] + MOVES[action][1], 0), 9)
        danger = sum(max(3 - abs(c - column), 0) ** 2 for r, c in threats if r == row)
        return 10 * danger + min(distance((row, column), goal) for goal in goals)

    return min(MOVES, key=cost)


def asterix(frame):
    treasures = [(row, column) for row, column in places(frame[..., 3]) if 1 < column < 8]
    (at,) = places(frame[..., 0])
    return safest_move(at, treasures or [(4, 4)], places(frame[..., 1]), range(1, 9))


class Breakout:
    """Meets the ball from below or with the paddle's edge, by chance, or its path would repeat."""

    def __init__(self, rng):
        self.rng, self.with_edge = rng, False

    def __call__(self, frame):
        (_, paddle), (row, column), (last_row, last_column) = (
            places(frame[..., channel])[0] for channel in range(3)
        )
        if row < last_row:
            self.with_edge = self.rng.random() < 0.5
            return towards(paddle, column)
        across = column - last_column or (1 if column == 0 else -1)
        goal = (column + across * (8 - row + self.with_edge)) % 20
        return towards(paddle, min(goal, 19 - goal))


def freeway(frame):
    ((row, _),) = places(frame[..., 0])
    return NOTHING if frame[row - 1, 3:6, 1].any() else UP


class Seaquest:
    """Delivers six divers, bobs at the surface until the level is at its top, and then hunts."""

    def __init__(self):
        self.bobs, self.delivered = 23, False

    def __call__(self, frame):
        (at,), (tail,) = places(frame[..., 0]), places(frame[..., 1])
        enemies, divers = places(frame[..., 5] | frame[..., 6]), places(frame[..., 9])
        oxygen, load = frame[9, :, 7].sum(), frame[9, :, 8].sum()
        self.delivered |= load == 6 and at[0] == 1
        if self.delivered and self.bobs:
            self.bobs -= at[0] == 0
            return UP if at[0] else DOWN
        threats = enemies + places(frame[..., 4])
        in_row = [column - at[1] for row, column in threats if row == at[0]]
        ahead = [gap for gap in in_row if gap * (at[1] - tail[1]) > 0]
        if load == 6 or oxygen == 0:
            return safest_move(at, [(0, at[1])], threats, range(9))
        if ahead and min(map(abs, in_row)) > 1 and not frame[..., 2].any():
            return FIRE
        if not self.delivered:
            return safest_move(at, divers or [(min(at[0], 2), 4)], threats, range(9))
        return self._dart(*at, tail[1] > at[1], threats)

    def _dart(self, row, column, faces_left, threats):
        """In and out of row 5, facing the side from which loaded dice send the enemies."""
        if row >= 5:
            return UP if (row, column - 1) in threats else NOTHING
        if column < 5 or not faces_left:
            return RIGHT if column < 7 else LEFT
        return NOTHING if {(row + 1, column), (row + 1, column - 1)} & {*threats} else DOWN


class SpaceInvaders:
    """Fires where an alien is about to be."""

    def __init__(self):
        self.aliens, self.interval, self.timer = [], 13, 13

    def __call__(self, frame):
        ((_, cannon),), aliens = places(frame[..., 0]), places(frame[..., 1])
        self.timer = (self.timer or min(self.interval, len(self.aliens))) - 1
        if len(aliens) > len(self.aliens):
            self.interval = max(self.interval - 1, 6)
        self.aliens = aliens
        goals = self._columns_that_hit(1 if frame[..., 3].any() else -1)
        # The last few are too quick to chase.
        goal = goals[0] if goals and len(aliens) > 3 else 4
        action = FIRE if cannon in goals else towards(cannon, goal)
        bombed = [column for row, column in places(frame[..., 5]) if row >= 7]
        if cannon in bombed:
            return LEFT if cannon > 4 else RIGHT
        return NOTHING if cannon + MOVES.get(action, (0, 0))[1] in bombed else action

    def _columns_that_hit(self, direction):
        aliens, timer, found = self.aliens, self.timer, []
        for shot in range(8, -1, -1):
            if timer == 0:
                turns = any(not 0 <= column + direction <= 9 for _, column in aliens)
                aliens = [(r + 1, c) if turns else (r, c + direction) for r, c in aliens]
                direction, timer = (
                    -direction if turns else direction,
                    min(self.interval, len(aliens)),
                )
            timer -= 1
            found += [column for row, column in aliens if row == shot]
        return found


def loiterer(frame):
    """Fetches five divers. It takes a sixth only from a cell with two, and never surfaces."""
    (at,), divers = places(frame[..., 0]), places(frame[..., 9])
    if frame[9, :, 8].sum() < 5:
        top = min(at[0], 1)
        return safest_move(at, divers or [(top, 4)], [], range(top, 9))
    # Divers who head opposite ways meet in column 2 or 7, and each shows a trail there.
    for column in (2, 7):
        if frame[1, column, 9] and frame[1, column - 1, 3] and frame[1, column + 1, 3]:
            return safest_move(at, [(1, column)], [], range(1, 9))
    return DOWN if at[0] < 2 else towards(at[1], 4)


def dodger(frame):
    """Thins the aliens' lowest row, so that it can hide from that row in the corner."""
    (at,), aliens = places(frame[..., 0]), places(frame[..., 1])
    lowest = [column for row, column in aliens if row == aliens[-1][0]]
    thins = len(lowest) > 3
    if thins and at[1] == lowest[0] and not frame[..., 4].any():
        return FIRE
    bombs = [(9, column) for _, column in places(frame[7:, :, 5])]
    if at in bombs:
        return RIGHT if at[1] == 0 else LEFT
    action = towards(at[1], lowest[0] if thins else 0)
    return NOTHING if (9, at[1] + MOVES[action][1]) in bombs else action


def idler(game, rng):
    """A new player who stays alive but does not try to win, to reach the ends that this brings."""
    return {"seaquest": loiterer, "space_invaders": dodger}.get(game, lambda frame: NOTHING)


def expert(game, rng):
    """A new player, for one episode."""
    return {
        "asterix": asterix,
        "breakout": Breakout(rng),
        "freeway": freeway,
        "seaquest": Seaquest(),
        "space_invaders": SpaceInvaders(),
    }[game]
