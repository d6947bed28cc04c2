"""Do the deep defaults work on Gymnasium tasks that they were not chosen on?

Usage: travel.py FOLDER [ID ...]. It prints each method's final greedy return, as the median and
the range of five seeds. Finished work is kept in FOLDER, so the same command resumes.

LunarLander needs Box2D: install swig, and then `pip install box2d-py pygame-ce`.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import Monitor

import torchtd
from torchtd.tables import markdown

HELD_OUT = ("LunarLander-v3", "Taxi-v4", "Blackjack-v1", "FrozenLake-v1", "MountainCar-v0")
OURS = ("qrc", "dqn", "qrc_lambda", "pqn")
STEPS, SEEDS = 200_000, 5
FIRST_SEED = 10  # Of our methods. Lower seeds were seen before the defaults were settled.
EVALUATION_STEPS = 20_000


def make(name):
    """Stable-Baselines3 takes no tuples, so Blackjack's is flattened to its one-hot parts."""
    env = gym.make(name)
    if isinstance(env.observation_space, gym.spaces.Tuple):
        env = gym.wrappers.FlattenObservation(env)
    return Monitor(env)


def has_mask(name):
    with closing(make(name)) as env:
        return "action_mask" in env.reset()[1]


def mean_return(name, seed, act):
    """Over whole episodes that take at least EVALUATION_STEPS in all."""
    env = make(name)
    obs, info = env.reset(seed=10_000 + seed)
    while env.get_total_steps() < EVALUATION_STEPS:
        ended = False
        while not ended:
            obs, _, terminated, truncated, info = env.step(act(obs, info))
            ended = terminated or truncated
        obs, info = env.reset()
    return float(np.mean(env.get_episode_rewards()))


def at_random(name, seed, masked=False):
    actions = make(name).action_space
    actions.seed(seed)
    return mean_return(
        name, seed, lambda _, info: actions.sample(info["action_mask"] if masked else None)
    )


def at_random_within_mask(name, seed):
    return at_random(name, seed, masked=True)


def stable_baselines(name, seed):
    model = DQN("MlpPolicy", make(name), seed=seed, device="cpu").learn(STEPS)
    return mean_return(name, seed, lambda obs, _: int(model.predict(obs, deterministic=True)[0]))


def kept(file, measure, *arguments):
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(measure(*arguments)))
    return json.loads(file.read_text())


def ours(folder, name, algo, **keys):
    env = {"name": "gym", "id": name, **keys}
    result = torchtd.run(algo=algo, env=env, seed=FIRST_SEED, num_seeds=SEEDS, out=folder / algo)
    if not STEPS <= result.step[-1] < 1.01 * STEPS:  # Rollouts round the budget up.
        raise SystemExit(f"{algo} took {result.step[-1]:,} steps by default, and not {STEPS:,}.")
    return cell(result["eval_return"][0, :, -1])


def rival(folder, name, measure):
    files = (folder / f"{measure.__name__}_{seed}.json" for seed in range(SEEDS))
    return cell([kept(file, measure, name, seed) for seed, file in enumerate(files)])


def cell(returns):
    return f"{np.median(returns):.3g} ({min(returns):.3g} to {max(returns):.3g})"


def rows(folder, name):
    """Stable-Baselines3's DQN cannot use a mask of the allowed actions, as our defaults do. So a
    task that has one gets two rows, and the comparison is in the one without it."""
    defaults = [ours(folder, name, algo) for algo in OURS]
    rivals = [rival(folder, name, measure) for measure in (at_random, stable_baselines)]
    if not has_mask(name):
        return [[name, *rivals, *defaults]]
    unmasked = [ours(folder / "unmasked", name, algo, action_mask=False) for algo in OURS]
    return [
        [f"{name}, with its mask", rival(folder, name, at_random_within_mask), "", *defaults],
        [f"{name}, without", *rivals, *unmasked],
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    table = [["task", "random", "Stable-Baselines3", *OURS]]
    for name in sys.argv[2:] or HELD_OUT:
        table += rows(Path(sys.argv[1], name), name)
    print(markdown(table))
