"""Gymnasium tasks in awkward units, as `env.id=unscaled:Pole-v0` and `unscaled:Acrobot-v0`."""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward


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
