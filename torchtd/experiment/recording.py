"""Records a log of episodes from any torchtd or Gymnasium environment."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import polars as pl
import torch

from torchtd.arrays import Array
from torchtd.building.trained import Agent, find_policy
from torchtd.envs.gym_bridge import Driver, Origin, make_env
from torchtd.envs.registered import ENVIRONMENTS, FiniteEnv, gym_id
from torchtd.errors import InputError
from torchtd.keys import Number, flag
from torchtd.offline.observations import to_rows
from torchtd.offline.policies import Policy
from torchtd.policies import sample

DEFAULT_TIME_LIMIT = 1000
_SIDE_BY_SIDE = 64
_RECORDING = 2


def named_policy(key: str, name: Any, epsilon: float = 0.0) -> Policy | None:
    """A policy from a run folder, `package.function` or the thing itself, mixed with `epsilon`
    of uniform actions."""
    Number(0, 1)(f"{key}_epsilon", epsilon)
    if name is None and epsilon:
        raise InputError(f"{key}_epsilon mixes into a policy, so it needs {key}= too.")
    if name is None:
        return None
    if isinstance(name, str | Path):
        name = find_policy(key, name)
    return Policy(key, name, epsilon)


class _Watched(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps the latest observation as the environment gave it, which is what a log holds."""

    latest: Any

    def reset(self, **options: Any) -> Any:
        self.latest, info = self.env.reset(**options)
        return self.latest, info

    def step(self, action: Any) -> Any:
        self.latest, *outcome = self.env.step(action)
        return self.latest, *outcome


def record(
    env: str,
    episodes: int,
    *,
    behavior: Any = None,
    target: Any = None,
    behavior_epsilon: float = 0.0,
    time_limit: int | None = None,
    seed: int = 0,
    action_mask: bool = True,
    kwargs: dict[str, Any] | None = None,
) -> pl.DataFrame:
    """Play episodes under a behaviour policy, and return them as a log that `evaluate` reads.

    The log is a Polars data frame with a row for each step.

    Args:
        env: the name of one of torchtd's problems, or a Gymnasium id.
        episodes: how many episodes to play.
        behavior: the policy that acts: a function from observations `[B, d]` to probabilities, an
            agent or a run folder. By default it is a finite MDP's own, and otherwise uniform.
        target: the policy to be judged, in the same forms. Its probabilities are logged too. By
            default it is a finite MDP's own, and otherwise there is none.
        behavior_epsilon: the share of uniformly random actions to mix into the behaviour.
        time_limit: the most steps in an episode. By default it is the environment's own limit, or
            else 1,000.
        seed: the seed of the environment and of the actions.
        action_mask: whether the policies keep to the environment's action masks.
        kwargs: keywords for `gymnasium.make`.
    """
    episodes = Number(1, whole=True)("episodes", episodes)
    time_limit = Number(1, whole=True, optional=True)("time_limit", time_limit)
    seed = Number(0, whole=True)("seed", seed)
    flag("action_mask", action_mask)
    Number(0, 1)("behavior_epsilon", behavior_epsilon)
    make: Callable[..., Any] = partial(
        make_env, gym_id(env) if env in ENVIRONMENTS else env, **kwargs or {}
    )
    acting = named_policy("behavior", behavior, behavior_epsilon) if behavior else None
    judged = named_policy("target", target)
    with make(time_limit) as example:
        limit = (example.spec and example.spec.max_episode_steps) or DEFAULT_TIME_LIMIT
        if isinstance(inner := example.unwrapped, FiniteEnv):
            acting = acting or _by_state("behavior", inner.mdp.behavior, behavior_epsilon)
            judged = judged or _by_state("target", inner.mdp.target)
        name = example.unwrapped.spec.id

    # All the copies are one environment: an agent's own, if one was trained in it.
    agents = [x.source for x in (acting, judged) if x and isinstance(x.source, Agent)]
    origin = next(filter(None, (agent.origin_in(name) for agent in agents)), Origin(seed))

    def driver(i: int) -> Driver:
        return Driver(
            lambda: _Watched(make(limit)), seed, _RECORDING, i, masks=action_mask, origin=origin
        )

    with ExitStack() as stack:
        drivers: list[Driver] = []
        for i in range(min(episodes, _SIDE_BY_SIDE)):
            try:
                drivers.append(driver(i))
            except Exception:
                if not drivers:
                    raise
                break  # It may hold a device, so that no more can be open at once.
            stack.enter_context(closing(drivers[-1].env))
        actions = drivers[0].adapter.spaces.num_actions
        acting = acting or Policy("behavior", lambda obs: np.full((len(obs), actions), 1 / actions))
        columns, obs, mask = _play(drivers, episodes, acting, np.random.default_rng(seed))
    if judged:
        pi = _probabilities(judged, obs, mask, actions)
        columns["target_prob"] = pi[np.arange(len(pi)), columns["action"]]
        columns |= {f"target_prob_{a}": p for a, p in enumerate(pi.T)}
    columns |= {f"obs_{i}": x for i, x in enumerate(obs.T)}
    if mask is not None:
        columns |= {f"action_mask_{a}": x.astype(np.uint8) for a, x in enumerate(mask.T)}
    return pl.DataFrame(columns).sort("episode", "step")


def _by_state(name: str, probabilities: Array, epsilon: float = 0.0) -> Policy:
    return Policy(name, lambda obs: probabilities[obs[:, 0].long().numpy()], epsilon)


def _play(
    drivers: list[Driver], episodes: int, behavior: Policy, rng: np.random.Generator
) -> tuple[dict[str, Array], Array, Array | None]:
    """Play the episodes, and return the log's columns, its observations and any action masks.

    Each environment plays a fixed share of the episodes, so that short ones are not favoured.
    """
    playing, rows, observations, masks = dict(enumerate(drivers)), [], [], []
    adapter = drivers[0].adapter
    everything = np.ones(adapter.spaces.num_actions, bool)
    while playing:
        latest = (driver.env.get_wrapper_attr("latest") for driver in playing.values())
        obs = np.concatenate([to_rows(adapter.space, each) for each in latest])
        allowed = (driver.mask for driver in playing.values())
        mask = np.stack([everything if each is None else each for each in allowed])
        b = _probabilities(behavior, obs, None if mask.all() else mask, len(everything))
        actions = sample(torch.from_numpy(b), torch.from_numpy(rng.random(len(b)))).tolist()
        observations.append(obs)
        masks.append(mask)
        for (episode, driver), action, p in zip(list(playing.items()), actions, b, strict=True):
            step = len(driver.actions)
            _, reward, terminated, truncated = driver.step(action)
            rows.append((episode, step, action, reward, terminated, truncated, p[action]))
            if terminated or truncated:
                del playing[episode]
                if episode + len(drivers) < episodes:
                    playing[episode + len(drivers)] = driver
    names = ("episode", "step", "action", "reward", "terminated", "truncated", "behavior_prob")
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    obs, mask = np.concatenate(observations), np.concatenate(masks)
    return columns, obs.astype(np.uint8) if obs.dtype == bool else obs, None if mask.all() else mask


def _probabilities(policy: Policy, obs: Array, mask: Array | None, actions: int) -> Array:
    p = policy.probabilities(obs, mask)
    if p.shape[1] != actions or not ((p >= 0).all() and (abs(p.sum(1) - 1) < 1e-5).all()):
        raise InputError(
            f"The {policy.name} policy must give {actions} probabilities that sum to 1."
        )
    return p
