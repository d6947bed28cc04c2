"""Gymnasium's observations, actions and action masks, as torchtd holds them."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import getitem
from textwrap import shorten
from typing import Any

import numpy as np
from gymnasium import spaces as gs

from torchtd.arrays import Array
from torchtd.envs.task import Spaces
from torchtd.errors import InputError

MASK = "action_mask"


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
        parts = [part for _, part in innermost(self.space)]
        for part in parts:
            if not isinstance(part, gs.Box | gs.Discrete | gs.MultiDiscrete | gs.MultiBinary):
                raise InputError(f"torchtd cannot read {type(part).__name__} observations")
        if all(_is_discrete(part) for part in parts):
            sizes = [_sizes(part) for part in parts]
            self.spaces = Spaces.discrete(count, tuple(np.concatenate(sizes).tolist()))
            self.dtype: Any = np.result_type(*(part.dtype for part in parts), np.int8)
        else:
            box: Any = self.space
            if not isinstance(box, gs.Box):
                box = gs.flatten_space(box)
            low, high = np.atleast_1d(box.low), np.atleast_1d(box.high)
            pixels = np.concatenate([_pixels(part) for part in parts]).reshape(low.shape)
            self.spaces, self._lengths = Spaces(count, low, high, None, pixels), low.squeeze().shape
            wide_unsigned = box.dtype.kind == "u" and box.dtype.itemsize > 1  # Torch lacks these.
            self.dtype = np.int64 if wide_unsigned else box.dtype

    def observation(self, obs: Any) -> Array:
        """`obs` as an array. Raises if it is not finite, or not among a discrete space's values."""
        try:
            array = self._converted(obs)
        except (TypeError, ValueError, KeyError, IndexError) as error:
            message = f"the observation {brief(obs)} is not in the space {brief(self.space)}"
            raise InputError(message) from error
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"the observation {brief(obs)} is not finite")
        return array

    @property
    def starts(self) -> Array:
        """What each coordinate of a discrete observation counts from in the environment."""
        return np.concatenate([np.ravel(part.start) for _, part in innermost(self.space)])

    def allowed(self, mask: Any, must_allow: bool = True) -> Array:
        """An action mask as booleans.

        A mask that allows no action is an error if `must_allow`, and otherwise is read as allowing
        every action.
        """
        flags, count = np.ravel(mask), self.spaces.num_actions
        if flags.shape != (count,) or not ((flags == 0) | (flags == 1)).all():
            raise InputError(
                f"the action mask {brief(mask)} is not a 0 or a 1 for each of the {count} actions "
                "(action_mask=false, or env.action_mask=false in training, ignores masks)"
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
        discrete = ((path, part) for path, part in innermost(self.space) if _is_discrete(part))
        counts = [_counts(part, part_of(obs, path)) for path, part in discrete]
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


def innermost(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield (path, space) for each space inside any nested dictionaries and tuples.

    The path is the keys and indices that lead to that space.
    """
    if isinstance(space, gs.Dict | gs.Tuple):
        children = space.spaces.items() if isinstance(space, gs.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from innermost(child, (*path, key))
    else:
        yield path, space


def part_of(obs: Any, path: tuple[Any, ...]) -> Any:
    return reduce(getitem, path, obs)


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
    return lambda obs, info: info.get(MASK) if info else None
