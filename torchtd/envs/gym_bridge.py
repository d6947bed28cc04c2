"""Gymnasium environments, stepped in Python for a batch of runs."""

import copy
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from textwrap import shorten
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces as gs

from torchtd.envs.global_generators import OwnGenerators
from torchtd.envs.gym_state import Attributes, generator_state, packed, unpacked
from torchtd.envs.task import Spaces
from torchtd.errors import InputError, headline
from torchtd.exact.mdp import Array

TRAINING, EVALUATION = 0, 1
MASK = "action_mask"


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
        # Gymnasium's checker only warns, also of what is harmless here. `Driver` checks each step.
        options: dict[str, Any] = {"disable_env_checker": True} | kwargs
        return gym.make(env_id, max_episode_steps=limit, **options)
    except Exception as error:  # The environment's own constructor may raise anything.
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
        if all(_is_discrete(part) for part, _ in parts):
            sizes = [_sizes(part) for part, _ in parts]
            self.spaces = Spaces.discrete(count, tuple(np.concatenate(sizes).tolist()))
            self.dtype: Any = np.result_type(*(part.dtype for part, _ in parts), np.int8)
        else:
            box: Any = self.space
            if not isinstance(box, gs.Box):
                box = gs.flatten_space(box)
            low, high = np.atleast_1d(box.low), np.atleast_1d(box.high)
            pixels = np.concatenate([_pixels(part) for part, _ in parts]).reshape(low.shape)
            self.spaces, self._lengths = Spaces(count, low, high, None, pixels), low.squeeze().shape
            wide_unsigned = box.dtype.kind == "u" and box.dtype.itemsize > 1  # Torch lacks these.
            self.dtype = np.int64 if wide_unsigned else box.dtype

    def observation(self, obs: Any) -> Array:
        """Raises if `obs` is not finite, or not among a discrete space's values."""
        try:
            array = self._converted(obs)
        except (TypeError, ValueError, KeyError, IndexError) as error:
            message = f"the observation {brief(obs)} is not in the space {brief(self.space)}"
            raise InputError(message) from error
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"the observation {brief(obs)} is not finite")
        return array

    def allowed(self, mask: Any, must_allow: bool = True) -> Array:
        """An action mask as booleans. Where it may allow nothing, that reads as everything."""
        flags, count = np.ravel(mask), self.spaces.num_actions
        if flags.shape != (count,) or not ((flags == 0) | (flags == 1)).all():
            raise InputError(
                f"the action mask {brief(mask)} is not a 0 or a 1 for each of the {count} actions"
            )
        if must_allow and not flags.any():
            raise InputError("the action mask allows no action, though the episode goes on")
        return np.asarray(flags != 0) if flags.any() else np.ones(count, bool)

    def _converted(self, obs: Any) -> Array:
        if isinstance(self.space, gs.Discrete) and isinstance(obs, int | np.integer):
            if 0 <= (count := int(obs) - int(self.space.start)) < self.space.n:
                return np.array([count], self.dtype)
            raise ValueError(obs)
        if isinstance(self.space, gs.Box):
            array = np.asarray(obs)
            to_whole = array.dtype.kind == "f" and np.dtype(self.dtype).kind != "f"
            if array.squeeze().shape != self._lengths or (to_whole and (array % 1 != 0).any()):
                raise ValueError(obs)
            return np.array(array, self.dtype).reshape(self.spaces.low.shape)
        counts = [_counts(part, x) for part, x in _parts(self.space, obs) if _is_discrete(part)]
        flat = np.concatenate(counts) if self.spaces.sizes else gs.flatten(self.space, obs)
        return np.array(flat, self.dtype).reshape(self.spaces.low.shape)


def brief(value: Any) -> str:
    with np.printoptions(threshold=12, legacy="1.25"):
        return shorten(str(value), 120, placeholder=" …")


def _is_discrete(space: Any) -> bool:
    return isinstance(space, gs.Discrete | gs.MultiDiscrete)


def _sizes(space: Any) -> Array:
    return np.ravel(space.n if isinstance(space, gs.Discrete) else space.nvec)


def _counts(space: Any, obs: Any) -> Array:
    """A discrete observation, counted from 0."""
    counts, sizes = np.ravel(obs) - np.ravel(space.start), _sizes(space)
    each = zip(counts.tolist(), sizes.tolist(), strict=True)
    if np.size(obs) != len(sizes) or not all(0 <= x < size and x % 1 == 0 for x, size in each):
        raise ValueError(obs)
    return np.asarray(counts)


def _pixels(space: Any) -> Array:
    """Which of a space's flattened coordinates are bytes from 0 to 255."""
    is_image = isinstance(space, gs.Box) and space.dtype == np.uint8 and (space.high == 255).all()
    return np.full(gs.flatdim(space), bool(is_image))


def _parts(space: gym.Space[Any], obs: Any) -> list[tuple[Any, Any]]:
    """The innermost spaces, each with its part of `obs` if there is one."""
    if not isinstance(space, gs.Tuple | gs.Dict):
        return [(space, obs)]
    children = space.spaces.items() if isinstance(space, gs.Dict) else enumerate(space.spaces)
    return [p for key, child in children for p in _parts(child, None if obs is None else obs[key])]


class Driver:
    """One environment, reset as soon as an episode ends, so that no step is a reset.

    Only the first reset is seeded, from (seed, *stream), so neighbouring seeds share nothing.

    Args:
        masks: whether to read the environment's action masks.
        prepare: called on the new environment before its first reset.

    Attributes:
        obs, mask: the observation to act on, and which actions it allows, if not all.
        reached_mask: the mask of the observation that the last step returned.
        built_at_random: whether the environment's constructor drew from a global generator.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env[Any, Any]],
        seed: int,
        *stream: int,
        masks: bool = True,
        prepare: Callable[[Any], None] | None = None,
    ) -> None:
        self.seed, self.steps = stream_seed(seed, *stream), 0
        self.generators = OwnGenerators(self.seed)
        unused = packed(self.generators.get())
        with self.generators:
            self.env = make()
        self.built_at_random = packed(self.generators.get()) != unused
        try:
            self.adapter, self._masks = Adapter(self.env), masks and mask_reader(self.env)
            _give_own_generators(self.env.unwrapped, self.seed)
            self.as_built = Attributes(self.env)
            self.as_built.values = unpacked(packed(self.as_built.values))
            if prepare:
                prepare(self.env)
            self.reset(self.seed, keep_generators=True)
            # What a reset changes is state, even if it later returns to its value as built.
            for path in Attributes(self.env).changed_since(self.as_built):
                self.as_built.prints.pop(path, None)
        except BaseException:
            self.env.close()
            raise

    def reset(self, seed: int | None = None, keep_generators: bool = False) -> None:
        """Begin an episode. A `seed` starts every source of randomness afresh."""
        self.actions: list[int] = []
        if seed is not None:
            if not keep_generators:
                self.generators = OwnGenerators(seed)
            for space in (self.env.unwrapped.observation_space, self.env.unwrapped.action_space):
                space.seed(seed)
        drawn = None if seed is not None else generator_state(self.env.np_random)
        self.beginning = {"seed": seed, "np_random": drawn, "global": self.generators.get()}
        with self.generators:
            obs, info = self.env.reset(seed=seed)
            self.obs, self.mask = self._read(obs, info, "a reset")

    def step(self, action: int) -> tuple[Array, float, bool, bool]:
        """The observation reached, the reward, terminated and truncated. A terminal observation
        is never read: the next episode's first takes its place."""
        self.steps += 1
        self.actions.append(action)
        with self.generators:
            result = self.env.step(self.adapter.first_action + action)
            obs, reward, terminated, truncated, info = result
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


def _give_own_generators(env: Any, seed: int) -> None:
    """An environment whose reset ignores `np_random` would leave it unseeded. And spaces that
    belong to the class would share one generator among all its instances."""
    if env._np_random is None:
        env.np_random = np.random.default_rng(seed)
    for name in ("observation_space", "action_space"):
        if isinstance(space := getattr(type(env), name, None), gym.Space):
            vars(env).setdefault(name, copy.deepcopy(space))


def mask_reader(env: Any) -> Callable[[Any, Any], Any]:
    """A function from an observation and its info to the action mask, or None if there is none.

    Gymnasium puts the mask in the info, PettingZoo and RLlib in the observation, and
    Stable-Baselines3 has the method `action_masks()`.
    """
    space = env.observation_space
    if isinstance(space, gs.Dict) and MASK in space.spaces:
        return lambda obs, info: obs[MASK]
    if env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks")):
        method = env.get_wrapper_attr("action_masks")
        return lambda obs, info: method()
    return lambda obs, info: info.get(MASK)
