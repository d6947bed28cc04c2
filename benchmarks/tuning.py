"""Tasks on which the defaults for Gymnasium were chosen, as in `env.id=tuning:Pole-v0`.

Pole and Acrobot are in awkward units. Swing and Hop have their torques cut into a few levels, and
Hop needs MuJoCo. Keys has many discrete states, and a reward that is hard to find.
"""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import DiscretizeAction, TransformObservation, TransformReward


def rescaled(name, scale, shift, reward):
    env, scale = gym.make(name).unwrapped, np.float32(scale)
    space = gym.spaces.Box(-np.inf, np.inf, scale.shape)
    return TransformReward(
        TransformObservation(env, lambda x: scale * x + shift, space), lambda r: reward * r
    )


POLE = {"name": "CartPole-v1", "scale": [1000, 100, 57, 0.1], "shift": 20, "reward": 100}
gym.register("Pole-v0", rescaled, max_episode_steps=500, kwargs=POLE)
ACROBOT = {
    "name": "Acrobot-v1",
    "scale": [0.01, 0.01, 300, 300, 60, 1],
    "shift": -5,
    "reward": 1000,
}
gym.register("Acrobot-v0", rescaled, max_episode_steps=500, kwargs=ACROBOT)


def in_levels(name, levels):
    return DiscretizeAction(gym.make(name).unwrapped, levels)


SWING, HOP = {"name": "Pendulum-v1", "levels": 5}, {"name": "Hopper-v5", "levels": 2}
gym.register("Swing-v0", in_levels, max_episode_steps=200, kwargs=SWING)
gym.register("Hop-v0", in_levels, max_episode_steps=1000, kwargs=HOP)


class Keys(gym.Env):
    """Two rooms, joined by two gaps in a wall. Fetch the key from one, to a door in the other."""

    SIDE, WALL, GAPS, KEY, DOOR = 12, 6, (2, 9), (5, 9), (6, 2)
    MOVES = (0, 1), (0, -1), (1, 0), (-1, 0)
    observation_space, action_space = gym.spaces.Discrete(2 * SIDE**2), gym.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = tuple(self.np_random.integers(0, [self.SIDE, self.WALL]).tolist())
        self.has_key = False
        return self.state(), {}

    def step(self, action):
        row, column = (x + move for x, move in zip(self.place, self.MOVES[action], strict=True))
        inside = 0 <= row < self.SIDE and 0 <= column < self.SIDE
        free = inside and (column != self.WALL or row in self.GAPS)
        self.place = (row, column) if free else self.place
        self.has_key |= self.place == self.KEY
        done = self.has_key and self.place == self.DOOR
        return self.state(), 50.0 if done else -1.0 if free else -5.0, done, False, {}

    def state(self):
        return (self.has_key * self.SIDE + self.place[0]) * self.SIDE + self.place[1]


gym.register("Keys-v0", Keys, max_episode_steps=300)
