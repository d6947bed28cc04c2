"""Stable-Baselines3's DQN on CartPole with an update every step. Prints updates per second."""

import time

import torch
from stable_baselines3 import DQN

torch.set_num_threads(1)
STEPS = 5000
model = DQN(
    "MlpPolicy",
    "CartPole-v1",
    batch_size=32,
    train_freq=1,
    learning_starts=0,
    policy_kwargs={"net_arch": [64, 64]},
    device="cpu",
    seed=0,
)
model.learn(100)
began = time.perf_counter()
model.learn(STEPS)
print(STEPS / (time.perf_counter() - began))
