"""Finds the numbers that a user's rule or optimizer keeps in plain Python, such as a step count.

Each run of a batch needs its own copy of them, so the trainer has to know where they are.
"""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

type Place = tuple[Any, Any]
"""A dictionary or list, and a key in it."""


def assignments(kind: Any) -> dict[str, list[tuple[Any, int]]]:
    """Find the attributes and keys that a class's methods assign to, by reading their bytecode.

    Examples are `self.count += 1` and `group["count"] = 0`. Each name maps to the methods and line
    numbers that assign to it.

    Watching a few steps would miss an assignment that comes late, or seldom. Constructors and
    torch's code are left out.
    """
    found: dict[str, list[tuple[Any, int]]] = {}
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        method = inspect.unwrap(method)
        if name in ("__init__", "__setstate__") or str(method.__module__).startswith("torch."):
            continue
        for step, after in pairwise(_instructions(method)):
            stores_key = step.opname == "LOAD_CONST" and after.opname in ("STORE_SUBSCR", "COPY")
            if (step.opname == "STORE_ATTR" or stores_key) and step.positions:
                found.setdefault(step.argval, []).append((method, step.positions.lineno or 0))
    return found


@lru_cache(1024)
def _instructions(method: Any) -> list[dis.Instruction]:
    return list(dis.get_instructions(method))


def places(holder: Any, path: str = "", depth: int = 4) -> Iterator[tuple[str, Place, Any]]:
    """The path, place and value of each thing in a dictionary or list, and in the dictionaries,
    lists and plain objects that it holds."""
    for key, x in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield f"{path}{key}", (holder, key), x
        inner = x if isinstance(x, dict | list) else vars(x) if is_helper(x) else None
        if inner and depth:
            yield from places(inner, f"{path}{key}/", depth - 1)


def is_helper(x: Any) -> bool:
    """Whether it is a plain object, which may hold a part's state in its attributes."""
    code = inspect.isclass(x) or inspect.isroutine(x) or inspect.ismodule(x)
    library = type(x).__module__.partition(".")[0] in ("torch", "torchtd", "logging")
    return hasattr(x, "__dict__") and not (code or library or isinstance(x, torch.nn.Module))


def is_numeric(x: Any) -> bool:
    return isinstance(x, int | float | Tensor)


def as_tensor(x: Any) -> Tensor:
    return x.detach() if isinstance(x, Tensor) else torch.tensor(x, dtype=torch.float64)


def number(x: float | Tensor) -> Any:
    """`x` as a Python number. It stays a tensor if it has no single value, as in a batch
    of runs."""
    try:
        return x.item() if isinstance(x, Tensor) else x
    except RuntimeError:
        return x


def in_form_of(example: Any, saved: Tensor) -> Any:
    """A saved tensor in the form of `example`: a Python number if that is one, where possible."""
    value = saved if isinstance(example, Tensor) else number(saved)
    if isinstance(value, Tensor):
        return value.clone()
    return type(example)(value) if float(value).is_integer() else value
