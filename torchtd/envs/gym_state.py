"""Reads and writes the state of a Gymnasium environment, through its attributes.

Gymnasium has no way to save an environment. But most keep all their state in *plain* values:
numbers, text, arrays, containers of those, and random generators. Anything else, such as a
physics engine or a socket, is *hidden*, and cannot be saved or compared.
"""

import io
import logging
import pickle
import random
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from inspect import isclass, ismodule, isroutine
from typing import Any

import gymnasium as gym
import numpy as np
import torch

type Path = tuple[int | str, ...]
"""A wrapper's class, or `INNER` for the environment inside them, and then names and indices."""

INNER = ""

_LARGEST_ARRAY, _MOST_OBJECTS = 2**20, 10_000
_CONSTANT = (np.dtype, logging.Logger, partial, gym.envs.registration.EnvSpec)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def _array(dtype: str, shape: tuple[int, ...], content: bytes, kind: str) -> Any:
    array = np.frombuffer(content, dtype).reshape(shape).copy()
    return torch.from_numpy(array) if kind == "tensor" else array[()] if kind == "scalar" else array


_REBUILDERS: dict[str, Any] = {x.__name__: x for x in (_array, deque, OrderedDict, range, complex)}


class _Writer(pickle.Pickler):
    """A pickler that refuses anything but plain values.

    Attributes:
        arrays: the arrays that were written, grouped by the block of memory that each is a view of.
    """

    arrays: dict[int, dict[int, Any]]

    def reducer_override(self, x: Any) -> Any:
        if type(x) in (np.ndarray, torch.Tensor) or isinstance(x, np.generic):
            tensor = isinstance(x, torch.Tensor)
            array = x.numpy(force=True) if tensor else np.asarray(x)
            kind = "tensor" if tensor else "scalar" if isinstance(x, np.generic) else "array"
            if kind != "scalar":
                self.arrays.setdefault(_block(x), {})[id(x)] = x
            if array.nbytes <= _LARGEST_ARRAY and array.dtype.kind in "biufcUS":
                return _array, (array.dtype.str, array.shape, array.tobytes(), kind)
        elif any(x is known or type(x) is known for known in _REBUILDERS.values()):
            return NotImplemented
        raise pickle.PicklingError(type(x).__name__)


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _REBUILDERS:
            raise pickle.UnpicklingError(f"{name} is not plain data")
        return _REBUILDERS[name]


def _block(array: Any) -> int:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array.untyped_storage().data_ptr() if isinstance(array, torch.Tensor) else id(array)


def packed(plain: Any, keep_sharing: bool = True, arrays: Any = None) -> bytes:
    """A plain value as bytes.

    Args:
        keep_sharing: whether an object that occurs twice is still one object when unpacked. If
            false, equal values give equal bytes, so that the bytes can be compared.
        arrays: a dictionary in which to collect the arrays, as `_Writer.arrays` does.
    """
    writer = _Writer(stream := io.BytesIO(), 5)
    writer.fast, writer.arrays = not keep_sharing, {} if arrays is None else arrays
    writer.dump(plain)
    return stream.getvalue()


def unpacked(content: bytes) -> Any:
    """The inverse of `packed`. It builds only plain values, so it runs no code from a file."""
    return _Reader(io.BytesIO(content)).load()


def generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    is_python = isinstance(generator, random.Random)
    return generator.getstate() if is_python else generator.bit_generator.state


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.bit_generator.state = state


def layers(env: Any) -> dict[str, Any]:
    """The wrappers by their classes' names, and the environment inside them."""
    found: dict[str, Any] = {}
    while isinstance(env, gym.Wrapper):
        name = type(env).__name__
        while name in found:
            name += "'"
        found[name], env = env, env.env
    return found | {INNER: env}


class Attributes:
    """What an environment holds at this moment, by the path that leads to each value.

    Attributes:
        values: each plain value, or the state of a generator.
        prints: a fingerprint of each of those, as bytes to compare. There is one too for what can
            be compared but not set, such as a list's length.
        hidden: the names of the parts that are not plain.
    """

    def __init__(self, env: Any) -> None:
        self.values: dict[Path, Any] = {}
        self.prints: dict[Path, bytes] = {}
        self.hidden: list[str] = []
        self._owners: dict[Path, Any] = {}
        self._keys: dict[Path, Any] = {}
        self._arrays: dict[int, dict[int, Any]] = {}
        self._generators: dict[Path, Any] = {}
        self._seen: dict[int, Path] = {id(x): (i,) for i, x in layers(env).items()}
        for name, layer in layers(env).items():
            self._enter((name,), layer)
        if any(len(views) > 1 for views in self._arrays.values()):  # Copies would come apart.
            self.hidden.append("arrays that share their memory")

    def changed_since(self, earlier: "Attributes") -> list[Path]:
        return [path for path, now in self.prints.items() if now != earlier.prints.get(path)]

    def values_since(self, earlier: "Attributes") -> dict[Path, Any]:
        """The values that have changed. Only these are ever written into another environment:
        what its constructor set, such as a handle or a port, must stay its own."""
        return {x: self.values[x] for x in self.changed_since(earlier) if x in self.values}

    def write(self, values: dict[Path, Any]) -> None:
        """Set those of `values` whose place exists."""
        for path, value in values.items():
            owner: Any = self._owners.get(path[:-1])
            if path in self._generators:
                with suppress(TypeError, ValueError):
                    set_generator_state(self._generators[path], value)
            elif isinstance(owner, dict | list | deque):
                if path in self.values:
                    owner[self._keys[path]] = value
            elif hasattr(owner, "__dict__"):
                vars(owner)[path[-1]] = value

    def reseed(self, seed: int) -> None:
        """Start each generator on a stream of its own."""
        for i, generator in enumerate(self._generators.values()):
            if isinstance(generator, np.random.Generator):
                fresh = type(generator.bit_generator)([seed, i])
                generator.bit_generator.state = fresh.state
            else:
                generator.seed((seed + i) % 2**32)

    def _enter(self, path: Path, owner: Any) -> None:
        self._owners[path] = owner
        for key, value in _members(owner):
            name = key if type(key) in (str, int) else repr(key)
            if name != "_cached_spec":
                self._keys[*path, name] = key
                self._visit((*path, name), value)

    def _visit(self, path: Path, x: Any) -> None:
        if isinstance(x, _CONSTANT) or ismodule(x):
            return
        if id(x) in self._seen:
            self._label(path, f"the same as {self._seen[id(x)]}")
        elif isinstance(x, Enum) or isroutine(x) or isclass(x):
            self._label(path, getattr(x, "__qualname__", None) or repr(x))
        elif isinstance(x, _GENERATORS):
            self._seen[id(x)], self._generators[*path, "state"] = path, x
            self._keep((*path, "state"), generator_state(x))
        else:
            try:
                self._keep(path, x)
            except (pickle.PicklingError, ValueError, TypeError, RecursionError):
                self._look_inside(path, x)

    def _look_inside(self, path: Path, x: Any) -> None:
        # Types that are written in C have a constructor of their own, and state beside __dict__.
        ordinary = hasattr(x, "__dict__") and id(type(x).__new__) == id(object.__new__)
        container = isinstance(x, list | tuple | deque | dict)
        if (ordinary or container) and len(self._seen) < _MOST_OBJECTS and len(path) < 20:
            self._seen[id(x)] = path
            self._label(path, f"{type(x).__name__} of {len(x) if container else 1}")
            self._enter(path, x)
        else:
            self.hidden.append(f"{path[-1]} ({type(x).__name__})")

    def _keep(self, path: Path, plain: Any) -> None:
        self.prints[path], self.values[path] = packed(plain, False, self._arrays), plain

    def _label(self, path: Path, text: str) -> None:
        """Record a fingerprint for something that can be compared, but not set."""
        self.prints[path] = text.encode()


def _members(x: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(x, list | tuple | deque):
        return enumerate(x)
    return iter((x if isinstance(x, dict) else vars(x)).items())


def of_wrappers(values: dict[Path, Any]) -> dict[Path, Any]:
    return {path: value for path, value in values.items() if path[0] != INNER}


def freeze_statistics(env: Any) -> None:
    """Stop Gymnasium's normalising wrappers from updating their means and variances."""
    for layer in keeps_statistics(env):
        layer.update_running_mean = False


def keeps_statistics(env: Any) -> list[Any]:
    """The wrappers that normalise by running statistics."""
    return [x for x in layers(env).values() if hasattr(type(x), "update_running_mean")]
