"""Our problems as Gymnasium environments.

    gymnasium.make("torchtd.envs.registered:torchtd/Maze-v0")

Keyword arguments go to the problem: `gamma` and the like, or `file` for a maze or an MDP.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from torchtd.config.files import option_keys, options
from torchtd.envs.task import Task
from torchtd.exact import MDP
from torchtd.naming import locate
from torchtd.parts import Part


class FiniteEnv(gym.Env[Any, Any]):
    """A finite MDP. An action that a state does not offer acts as the first that it does.

    Gymnasium has no place for a problem that restarts after every step, so those run on.
    """

    def __init__(self, make: Callable[..., MDP], **options: Any) -> None:
        self.mdp = make(**options)
        self.observation_space = gym.spaces.Discrete(self.mdp.num_states)
        self.action_space = gym.spaces.Discrete(self.mdp.num_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(self.mdp.num_states, p=self.mdp.start))
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        _require_action(self, action)
        o = self.mdp.outcomes
        rows = np.arange(*np.searchsorted(o.state, [self.state, self.state + 1]))
        offered = o.action[rows]
        rows = rows[offered == (action if action in offered else offered.min())]
        i = self.np_random.choice(rows, p=o.prob[rows])
        self.state = int(o.next_state[i])
        return self.state, float(o.reward[i]), bool(o.terminal[i]), False, {}


class TaskEnv(gym.Env[Any, Any]):
    """A task in tensors, one step at a time. A reset with a seed forgets all earlier episodes."""

    def __init__(self, make: Callable[..., Task], **options: Any) -> None:
        self.task = make(**options)
        self.state: Any = None
        spaces = self.task.spaces
        low, high = (bound.astype(np.float32) for bound in (spaces.low, spaces.high))
        if not self.task.bounded:
            low, high = (np.full_like(low, sign * np.finfo(np.float32).max) for sign in (-1, 1))
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Discrete(spaces.num_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        noise = self._draw(self.task.reset_draws)
        afresh = seed is not None or self.state is None
        self.state = self.task.reset(noise) if afresh else self.task.restart(self.state, noise)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _require_action(self, action)
        noise = self._draw(self.task.step_draws)
        self.state, reward, terminated = self.task.step(self.state, torch.tensor(action), noise)
        return self._observe(), float(reward), bool(terminated), False, {}

    def _draw(self, count: int) -> torch.Tensor:
        return torch.from_numpy(self.np_random.random(count))

    def _observe(self) -> Any:
        return self.task.observe(self.state).float().numpy()


def _require_action(env: gym.Env[Any, Any], action: int) -> None:
    if not env.action_space.contains(action):
        raise ValueError(f"{action!r} is not in {env.action_space}")


def gym_id(name: str) -> str:
    """`random_walk` is `torchtd/RandomWalk-v0`."""
    return f"torchtd/{name.title().replace('_', '')}-v0"


def _register(name: str) -> bool:
    """Register an option of the group `env`, if it is a problem of ours."""
    own = {key.removeprefix("env."): x for key, x in option_keys("env", name).items()}
    if not own.get("_target_") or "id" in own:
        return False
    make = locate("env", own["_target_"])
    kind = TaskEnv if isinstance(make, type) and issubclass(make, Task) else FiniteEnv
    entry = partial(kind, partial(make, **Part(name, make).keywords(own, {})))
    gym.register(gym_id(name), entry, max_episode_steps=getattr(make, "time_limit", None))
    return True


ENVIRONMENTS = [name for name in options("env") if _register(name)]
