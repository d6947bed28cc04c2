"""The problem that a setting names."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchtd.envs.benchmarks import collision_features
from torchtd.envs.catalog import FINITE, TASKS
from torchtd.envs.finite_control import baird_action_values
from torchtd.envs.maze import Maze
from torchtd.envs.mdp_file import read_mdp
from torchtd.envs.task import Spaces, Task
from torchtd.errors import InputError, headline, unknown
from torchtd.exact import MDP, Chain
from torchtd.exact.mdp import Array
from torchtd.experiment.settings import Config, Setting

if TYPE_CHECKING:
    from torchtd.envs.gym_source import GymSource
    from torchtd.envs.gym_spaces import Adapter

LONGEST_EPISODE = 100_000
"""With a budget in episodes and no time limit, this keeps a stuck policy from running forever."""

GYM_SOURCES: dict[str, "GymSource"] = {}
"""The environments that have been looked at. Each job empties it, as they may have changed."""


@dataclass(frozen=True, eq=False)
class Problem:
    """One of a finite `mdp`, a `task` in tensors, and a Gymnasium environment, `gym`.

    Attributes:
        control: whether the run learns action values.
        features_of: each seed's own features, where the problem draws them.
    """

    spaces: Spaces
    control: bool
    gamma: float
    time_limit: int | None
    mdp: MDP | None = None
    task: Task | None = None
    gym: "GymSource | None" = None
    maze: Maze | None = None
    features_of: Callable[[int], Array] | None = None

    @cached_property
    def chain(self) -> Chain | None:
        """The fixed policies' process, where it is known and is what the run predicts."""
        return None if self.mdp is None or self.control else Chain(self.mdp)

    @property
    def adapter(self) -> "Adapter | None":
        return self.gym.adapter if self.gym else None

    def make_env(self) -> Any:
        assert self.gym
        return self.gym.make(self.time_limit or 0)

    @property
    def num_outputs(self) -> int:
        return self.spaces.num_actions if self.control else 1

    def largest_ratio(self, setting: Setting) -> float:
        if self.chain is None:
            return 1.0
        return min(float(self.chain.rho.max()), setting["algo.rho_clip"] or np.inf)


def locate(key: str, name: str) -> Any:
    """The class or function that a config names, as `package.module.Name`."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {key}={name}. {headline(error)}") from error
    if not callable(found):
        raise InputError(f"{key}={name} is not a class or a function.")
    return found


def make_problem(setting: Setting) -> Problem:
    name, gamma = setting["env.name"], setting["env.gamma"]
    control = setting["algo.target"] != "state"
    if gamma is None and name != "file":
        raise InputError("env.gamma must be a number between 0 and 1.")
    if name == "gym":
        source = gym_source(setting)
        return Problem(source.adapter.spaces, control, gamma, _time_limit(setting), gym=source)
    if name in TASKS:
        task = TASKS[name]()
        return Problem(task.spaces, control, gamma, _time_limit(setting), task=task)

    maze = None
    if name == "maze":
        file, continuing = setting["env.file"], setting["env.continuing"]
        maze = Maze.read(file, continuing) if file else Maze.parse(continuing=continuing)
        mdp = maze.mdp(gamma)
    elif name == "file":
        if not setting["env.file"]:
            raise InputError("env=file needs env.file=PATH, a YAML file that describes the MDP.")
        mdp = read_mdp(setting["env.file"], gamma)
    elif name == "baird" and control and setting["features.name"] == "own":
        mdp = baird_action_values(gamma)
    elif name in FINITE:
        mdp = FINITE[name](**setting.group("env", "time_limit"))
    else:
        raise unknown("env.name", name, [*FINITE, *TASKS, "file", "gym", "maze"])
    drawn = name == "collision" and not control and setting["features.name"] == "own"
    return Problem(
        Spaces.discrete(mdp.num_actions, (mdp.num_states,)),
        control,
        mdp.gamma,
        _time_limit(setting) if control else None,
        _with_interest(mdp, setting),
        maze=maze,
        features_of=collision_features if drawn else None,
    )


def _time_limit(setting: Setting) -> int | None:
    return setting["env.time_limit"] or (LONGEST_EPISODE if setting["episodes"] else None)


def _with_interest(mdp: MDP, setting: Setting) -> MDP:
    interest = setting["algo.interest"] if setting["algo.emphasis"] else None
    if interest is None:
        return mdp
    if isinstance(interest, str):
        interest = locate("algo.interest", interest)(torch.arange(mdp.num_states)[:, None])
    values = np.asarray(interest, float).ravel()
    if len(values) != mdp.num_states or not ((values >= 0).all() and 0 < values.sum() < np.inf):
        raise InputError(
            f"algo.interest must give each of the {mdp.num_states} states a number that is not "
            "negative, and some state a positive one."
        )
    return replace(mdp, interest=values)


def gym_source(config: Config | Setting) -> "GymSource":
    if not config["env.id"]:
        raise InputError("env=gym needs env.id, as in env.id=CartPole-v1.")
    if not isinstance(config["env.kwargs"], dict):
        raise InputError("env.kwargs must be a mapping, as in +env.kwargs.is_slippery=false.")
    if (key := repr((config["env.id"], config["env.kwargs"]))) not in GYM_SOURCES:
        from torchtd.envs.gym_source import GymSource

        GYM_SOURCES[key] = GymSource(config["env.id"], config["env.kwargs"])
    return GYM_SOURCES[key]
