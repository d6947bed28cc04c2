"""The problem that a setting names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchtd.arrays import Array
from torchtd.building import choices
from torchtd.config.schema import Setting
from torchtd.envs.global_generators import OwnGenerators
from torchtd.envs.task import Spaces, Task
from torchtd.errors import InputError
from torchtd.exact import MDP, Chain
from torchtd.functional import default_dtype
from torchtd.keys import AUTO, REQUIRED
from torchtd.naming import locate

if TYPE_CHECKING:
    from torchtd.envs.gym_source import GymSource
    from torchtd.envs.gym_spaces import Adapter

LONGEST_EPISODE = 100_000
"""With a budget in episodes and no time limit, this keeps a stuck policy from running forever."""

BUILT: dict[str, Any] = {}
"""A cache of environments and their test sets. Each job empties it, as their code may
have changed."""


@dataclass(frozen=True, eq=False)
class Problem:
    """What a run learns on: a finite `mdp`, a `task` in tensors, or a Gymnasium environment, `gym`.

    Attributes:
        control: whether the run learns action values.
    """

    spaces: Spaces
    control: bool
    gamma: float
    time_limit: int | None
    mdp: MDP | None = None
    task: Task | None = None
    gym: "GymSource | None" = None

    @property
    def features_of(self) -> Callable[[int], Array] | None:
        """A function from a seed to its features, if the problem draws them at random."""
        return self.mdp.features_of if self.mdp else None

    @property
    def terminates(self) -> bool:
        if self.mdp:
            return bool(self.mdp.outcomes.terminal.any())
        return self.task.terminates if self.task else True

    @cached_property
    def chain(self) -> Chain | None:
        """The Markov chain of the fixed policies, for prediction on a finite MDP.
        Otherwise None."""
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
        return min(float(self.chain.rho.max()), setting.algo.rho_clip or np.inf)


def environment(setting: Setting) -> "MDP | Task | GymSource":
    """The environment that the setting's `env` part builds, from the cache if it is there.

    While `env.gamma` is still `auto`, the environment is built with its own default discount.
    """
    part = choices.part_of("env", setting.env)
    gamma: Any = setting.env.gamma
    if "gamma" not in part.parameters:
        gamma = None
    elif gamma == AUTO:
        own = part.parameters["gamma"].default
        gamma = Task.gamma if own is REQUIRED else own
    key = repr((setting.env.part, part.keywords(setting.env.options, {}), gamma))
    if key not in BUILT:
        with OwnGenerators(0), default_dtype(torch.float64):
            built = part.build(setting.env.options, gamma=gamma)
        if not isinstance(built, MDP | Task) and not hasattr(built, "adapter"):
            raise InputError(
                f"{part.name} must give a Task or an MDP, not {type(built).__name__}. "
                "For a Gymnasium environment use env=gym."
            )
        if isinstance(built, Task) and not isinstance(getattr(built, "spaces", None), Spaces):
            raise InputError(
                f"{part.name} needs the attribute spaces = Spaces(actions, low, high)."
            )
        BUILT[key] = built
    found: MDP | Task | GymSource = BUILT[key]
    return found


def spaces_of(built: "MDP | Task | GymSource") -> Spaces:
    if isinstance(built, MDP):
        return Spaces.discrete(built.num_actions, (built.num_states,))
    return built.spaces


def make_problem(setting: Setting) -> Problem:
    built, control = environment(setting), setting.algo.control
    gamma = built.gamma if setting.env.gamma is None else setting.env.gamma
    limit = setting.env.time_limit or (LONGEST_EPISODE if setting.episodes else None)
    problem = Problem(spaces_of(built), control, gamma, limit)
    if isinstance(built, Task):
        return replace(problem, task=built)
    if not isinstance(built, MDP):
        return replace(problem, gym=built)
    own = setting.features.name == "own"
    if control and own and built.in_control:
        built = built.in_control()
    mdp = replace(
        built, gamma=gamma, features_of=built.features_of if own and not control else None
    )
    return replace(problem, mdp=_with_interest(mdp, setting), time_limit=limit if control else None)


def _with_interest(mdp: MDP, setting: Setting) -> MDP:
    interest: Any = setting.algo.interest if setting.algo.emphasis else None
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
