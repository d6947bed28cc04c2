"""Gymnasium environments, stepped in Python for a batch of runs."""

import copy
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from torchtd.arrays import Array
from torchtd.envs.global_generators import OwnGenerators
from torchtd.envs.gym_spaces import Adapter, brief, mask_reader
from torchtd.envs.gym_state import Attributes, freeze_statistics, generator_state, packed, unpacked
from torchtd.errors import InputError, headline

TRAINING, EVALUATION = 0, 1


def make_env(env_id: str, time_limit: int | None = None, **kwargs: Any) -> gym.Env[Any, Any]:
    """Make a Gymnasium environment. A `time_limit` of None keeps its own, and 0 removes it."""
    try:
        if env_id.startswith("MinAtar/") and env_id not in gym.registry:
            from minatar.gym import register_envs

            with warnings.catch_warnings(action="ignore"):
                register_envs()
        if env_id.startswith("torchtd/"):
            env_id = f"torchtd.envs.registered:{env_id}"
        limit = -1 if time_limit == 0 else time_limit
        # Gymnasium's checker only warns, also of what is harmless here. `Driver` checks each step.
        options: dict[str, Any] = {"disable_env_checker": True} | kwargs
        return gym.make(env_id, max_episode_steps=limit, **options)
    except Exception as error:  # The environment's own constructor may raise anything.
        raise InputError(f"Cannot make the environment {env_id!r}. {headline(error)}") from error


class Origin(NamedTuple):
    """What is needed to make a new environment the same as the one that a run trained in.

    Attributes:
        seed: the seed under which its constructor ran, since that may draw a random layout.
        wrappers: what its wrappers had learned, such as running means, packed as bytes.
    """

    seed: int
    wrappers: bytes | None = None

    def lend_statistics(self, env: Any) -> None:
        """Give `env`'s wrappers the saved statistics, and stop them from updating those."""
        if self.wrappers:
            Attributes(env).write(unpacked(self.wrappers))
            freeze_statistics(env)


class Driver:
    """One environment, reset as soon as an episode ends, so that no step is a reset.

    Only the first reset is seeded, from (seed, *stream), so neighbouring seeds share nothing.

    Args:
        masks: whether to read the environment's action masks.
        origin: the environment to reproduce. By default one is built with the driver's own seed.

    Attributes:
        obs, mask: the observation to act on, and which actions it allows, if not all.
        reached_mask: the mask of the observation that the last step returned.
        built_at_random: whether the environment's constructor drew any random number.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env[Any, Any]],
        seed: int,
        *stream: int,
        masks: bool = True,
        origin: Origin | None = None,
    ) -> None:
        self.seed, self.steps = stream_seed(seed, *stream), 0
        self.origin = origin or Origin(self.seed)
        self.generators = OwnGenerators(self.origin.seed)
        unused = packed(self.generators.get())
        with self.generators:
            self.env = make()
        self.built_at_random = packed(self.generators.get()) != unused
        try:
            self.adapter, self._masks = Adapter(self.env), masks and mask_reader(self.env)
            _give_own_generators(self.env.unwrapped)
            self.as_built = Attributes(self.env)
            self.as_built.values = unpacked(packed(self.as_built.values))
            self.origin.lend_statistics(self.env)
            self.reset(self.seed)
            # What a reset changes is state, even if it later returns to its value as built.
            for path in Attributes(self.env).changed_since(self.as_built):
                self.as_built.prints.pop(path, None)
        except BaseException:
            self.env.close()
            raise

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. A `seed` starts every source of randomness afresh."""
        self.actions: list[int] = []
        if seed is not None:
            self.reseed(seed)
        drawn = None if seed is not None else generator_state(self.env.np_random)
        self.beginning = {"seed": seed, "np_random": drawn, "global": self.generators.get()}
        with self.generators:
            obs, info = self._unpacked(self.env.reset(seed=seed), "a reset", "obs, info")
            self.obs, self.mask = self._read(obs, info, "a reset")

    def reseed(self, seed: int) -> None:
        self.generators = OwnGenerators(stream_seed(seed))
        Attributes(self.env).reseed(seed)

    def step(self, action: int) -> tuple[Array, float, bool, bool]:
        """Take an action, and return the observation reached, the reward, terminated and truncated.

        A terminal observation is never read: the next episode's first takes its place.
        """
        self.steps += 1
        self.actions.append(action)
        with self.generators:
            result = self.env.step(self.adapter.first_action + action)
            names = "obs, reward, terminated, truncated, info"
            obs, reward, terminated, truncated, info = self._unpacked(result, "a step", names)
            if not terminated:
                self.obs, self.mask = self._read(obs, info, "a step", must_allow=not truncated)
        reached, self.reached_mask = self.obs, self.mask
        if type(reward) is not float or not math.isfinite(reward):
            reward = self._reward(reward)
        if terminated or truncated:
            self.reset()
        if terminated:
            reached, self.reached_mask = self.obs, self.mask
        return reached, reward, bool(terminated), bool(truncated)

    def close(self) -> None:
        self.env.close()

    def _unpacked(self, result: Any, source: str, names: str) -> Any:
        if isinstance(result, tuple | list) and len(result) == names.count(",") + 1:
            return result
        raise InputError(
            f"{self._where(source)}, it returned {brief(result)}, where Gymnasium has ({names})."
        )

    def _read(self, obs: Any, info: Any, source: str, must_allow: bool = True) -> tuple[Array, Any]:
        try:
            array = self.adapter.observation(obs)
            mask = self._masks(obs, info) if self._masks else None
            if mask is not None:
                mask = self.adapter.allowed(mask, must_allow)
        except InputError as error:
            raise InputError(f"{self._where(source)}, {error}.") from None
        return array, mask

    def _reward(self, reward: Any) -> float:
        with suppress(TypeError, ValueError):
            if math.isfinite(number := float(np.asarray(reward).item())):
                return number
        raise InputError(
            f"{self._where('a step')}, the reward {brief(reward)} is not a finite number."
        )

    def _where(self, source: str) -> str:
        name = self.env.spec.id if self.env.spec else type(self.env.unwrapped).__name__
        if source == "a reset":
            return f"At the reset of {name} after {self.steps:,} steps"
        return f"At step {self.steps:,} of {name} (step {len(self.actions):,} of its episode)"


def stream_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


def _give_own_generators(env: Any) -> None:
    """Make sure that the environment and its spaces have random generators of their own.

    Gymnasium makes its generators on first use, too late to be seeded or saved. And a space that is
    a class attribute would share its generator among all the instances.
    """
    if env._np_random is None:
        env.np_random = np.random.default_rng(0)
    for name in ("observation_space", "action_space"):
        if isinstance(space := getattr(type(env), name, None), gym.Space):
            vars(env).setdefault(name, copy.deepcopy(space))
        if isinstance(space := getattr(env, name, None), gym.Space):
            space.seed(0)
