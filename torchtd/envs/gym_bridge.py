"""Gymnasium environments, stepped in Python for a batch of runs."""

import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces as gs

from torchtd.envs.task import Spaces
from torchtd.errors import InputError, headline
from torchtd.exact.mdp import Array

TRAINING, EVALUATION = 0, 1


def make_env(env_id: str, time_limit: int | None = None, **kwargs: Any) -> gym.Env[Any, Any]:
    """`time_limit` is the registered one if None, and lifted if 0."""
    try:
        if env_id.startswith("MinAtar/") and env_id not in gym.registry:
            from minatar.gym import register_envs

            with warnings.catch_warnings(action="ignore"):
                register_envs()
        if env_id.startswith("torchtd/"):
            env_id = f"torchtd.envs.registered:{env_id}"
        limit = -1 if time_limit == 0 else time_limit
        return gym.make(env_id, max_episode_steps=limit, **kwargs)
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(f"Cannot make the environment {env_id!r}. {headline(error)}") from error


class Adapter:
    """Turns an environment's observations into arrays, and indices into its actions.

    A Box keeps its shape and dtype. Discrete spaces, alone or nested, become a vector of
    counts from 0. Any other Tuple or Dict is flattened, with its discrete parts one-hot.
    """

    def __init__(self, env: Any) -> None:
        actions, self.space = env.action_space, env.observation_space
        if not isinstance(actions, gs.Discrete):
            kind = "continuous" if isinstance(actions, gs.Box) else type(actions).__name__
            raise InputError(
                f"this environment has {kind} actions, {actions}, and torchtd needs Discrete ones"
            )
        self.first_action, count = int(actions.start), int(actions.n)
        parts = _parts(self.space, None)
        for part, _ in parts:
            if not isinstance(part, gs.Box | gs.Discrete | gs.MultiDiscrete | gs.MultiBinary):
                raise InputError(f"torchtd cannot read {type(part).__name__} observations")
        if all(isinstance(part, gs.Discrete | gs.MultiDiscrete) for part, _ in parts):
            sizes = [np.ravel(p.n if isinstance(p, gs.Discrete) else p.nvec) for p, _ in parts]
            self.spaces = Spaces.discrete(count, tuple(np.concatenate(sizes).tolist()))
            self.dtype: Any = np.result_type(*(part.dtype for part, _ in parts), np.int8)
        else:
            box: Any = self.space
            if not isinstance(box, gs.Box):
                box = gs.flatten_space(box)
            self.spaces = Spaces(count, np.atleast_1d(box.low), np.atleast_1d(box.high))
            wide_unsigned = box.dtype.kind == "u" and box.dtype.itemsize > 1  # Torch lacks these.
            self.dtype = np.int64 if wide_unsigned else box.dtype

    def observation(self, obs: Any) -> Array:
        if self.spaces.sizes:
            obs = np.concatenate([np.ravel(x - part.start) for part, x in _parts(self.space, obs)])
        elif not isinstance(self.space, gs.Box):
            obs = gs.flatten(self.space, obs)
        return np.array(obs, self.dtype, ndmin=1)


def _parts(space: gym.Space[Any], obs: Any) -> list[tuple[Any, Any]]:
    """The innermost spaces, each with its part of `obs` if there is one."""
    if not isinstance(space, gs.Tuple | gs.Dict):
        return [(space, obs)]
    children = space.spaces.items() if isinstance(space, gs.Dict) else enumerate(space.spaces)
    return [p for key, child in children for p in _parts(child, None if obs is None else obs[key])]


class Driver:
    """One environment, reset as soon as an episode ends, so that no step is a reset.

    Only the first reset is seeded, from (seed, *stream), so neighbouring seeds share nothing.
    """

    def __init__(self, make: Callable[[], gym.Env[Any, Any]], seed: int, *stream: int) -> None:
        self.env = make()
        self.adapter = Adapter(self.env)
        self.seed = int(np.random.SeedSequence([seed, *stream]).generate_state(1)[0])
        self.generator: Any = None
        self.actions: list[int] = []
        self.obs = self.adapter.observation(self.env.reset(seed=self.seed)[0])

    def step(self, action: int) -> tuple[Array, float, bool, bool]:
        """The observation reached, the reward, terminated and truncated. `obs` is the one to
        act on next: the same, or the first of a new episode."""
        obs, reward, terminated, truncated, _ = self.env.step(self.adapter.first_action + action)
        reached = self.obs = self.adapter.observation(obs)
        self.actions.append(action)
        if terminated or truncated:
            self._reset()
        return reached, float(reward), bool(terminated), bool(truncated)

    def snapshot(self) -> dict[str, Any]:
        """Enough to play this episode again: the generator before its reset, and its actions."""
        return {"generator": self.generator, "actions": self.actions, "obs": self.obs.tolist()}

    def restore(self, snapshot: dict[str, Any], step: int) -> bool:
        """Replay a snapshot on a fresh driver. If that ends elsewhere, because the environment
        has state or randomness of its own, begin a new episode on a new stream and say False."""
        if snapshot["generator"] is not None:
            self.env.np_random.bit_generator.state = snapshot["generator"]
            self._reset()
        for action in snapshot["actions"]:
            self.step(action)
        if self.actions == snapshot["actions"] and self.obs.tolist() == snapshot["obs"]:
            return True
        self._reset(int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0]))
        return False

    def _reset(self, seed: int | None = None) -> None:
        state = self.env.np_random.bit_generator.state
        self.generator, self.actions = state if state["bit_generator"] == "PCG64" else None, []
        self.obs = self.adapter.observation(self.env.reset(seed=seed)[0])
