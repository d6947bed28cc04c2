"""Small Gymnasium environments, for `env.id=environments:NAME-v0`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class TwoSteps(gym.Env):
    """Observes 0, 1, 2 and pays 1 a step. The second step ends the episode, as told."""

    observation_space = spaces.Discrete(3, start=10)
    action_space = spaces.Discrete(3, start=-1)
    received = set()  # noqa: RUF012

    def __init__(self, terminated=False, truncated=True):
        self.flags = terminated, truncated

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 10, {}

    def step(self, action):
        self.received.add(action)
        self.time += 1
        return 10 + self.time, 1.0, *(flag and self.time == 2 for flag in self.flags), {}


class Unrestorable(gym.Env):
    """Draws from a generator of its own, and has a nested observation."""

    observation_space = spaces.Dict(
        a=spaces.Box(0, 1, (2,)), b=spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([2, 3])])
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.own = np.random.default_rng(seed)
        return self.step(0)[0], {}

    def step(self, action):
        obs = {"a": self.own.random(2, np.float32), "b": (1, np.array([0, 2]))}
        return obs, 1.0, False, False, {}


def lean(obs):
    """A CartPole policy: push towards the side that the pole falls to."""
    right = (obs[:, 2] + obs[:, 3] > 0).float()[:, None]
    return right * right.new_tensor([-1, 1]) + right.new_tensor([1, 0])


gym.register("TwoSteps-v0", TwoSteps)
gym.register("Unrestorable-v0", Unrestorable, max_episode_steps=5)
