"""Converts between a class, function or object and the name that stands for it in a config."""

import copy
import hashlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from torchtd.errors import InputError, headline

_NOT_IMPORTABLE: dict[str, Any] = {}
"""The parts that no import can find, such as a notebook's, by the names that `name_of`
gave them."""


def locate(key: str, name: str) -> Any:
    """The class or function that a config names, as `package.module.Name`."""
    if name in _NOT_IMPORTABLE:
        return _NOT_IMPORTABLE[name]
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        if "#" in name or name.startswith("__main__."):
            raise InputError(
                f"Cannot import {key}={name}: it was made in a notebook, a script or a function, "
                "and exists only in the process that made it. Define it there again and call "
                "torchtd.run with it. A class in a module can be rebuilt anywhere."
            ) from None
        raise InputError(f"Cannot import {key}={name}. {headline(error)}") from error
    if not callable(found):
        raise InputError(f"{key}={name} is not a class or a function.")
    return found


def name_of(thing: Callable[..., Any]) -> str:
    """A name by which `locate` finds it. If no import can, the name ends in a digest of it."""
    code = code_of(thing)
    name = f"{code.__module__}.{code.__qualname__}"
    with suppress(ImportError, AttributeError, ValueError):
        if pkgutil.resolve_name(name) is thing:
            return name
    name = f"{name}#{digest(thing)[:8]}"
    _NOT_IMPORTABLE[name] = thing
    return name


def short(name: str) -> str:
    """The last component of a dotted name, without any digest.

    >>> short("package.module.Class")
    'Class'
    """
    return name.partition("#")[0].replace(":", ".").rpartition(".")[2]


def metric_name(name: str) -> str:
    """The name under which one of a config's `metrics` is stored.

    >>> metric_name("package.MaxTDError"), metric_name("rmsve")
    ('max_td_error', 'rmsve')
    """
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", short(name)).lower()


class Copies:
    """Stands for a constructor, where a user gave a finished object. Each call copies it."""

    def __init__(self, original: Any) -> None:
        self.original = copy.deepcopy(original)

    def __call__(self) -> Any:
        return copy.deepcopy(self.original)


def digest(thing: Any) -> str:
    """A hash of an object's contents, which is the same in every process."""
    return hashlib.sha256(b"\0".join(_contents(thing, []))).hexdigest()


def code_of(thing: Any) -> Any:
    """The class or function behind a constructor or an object."""
    if isinstance(thing, partial | Copies):
        return code_of(thing.func if isinstance(thing, partial) else thing.original)
    return thing if hasattr(thing, "__qualname__") else type(thing)


def _contents(thing: Any, enclosing: list[int]) -> Iterator[bytes]:
    if id(thing) in enclosing or inspect.ismodule(thing):
        return
    inner: Any = ()
    if hasattr(thing, "detach") and not inspect.isclass(thing):  # A tensor
        inner = [thing.detach().cpu().double().numpy()]
    elif hasattr(thing, "tobytes") and not inspect.isclass(thing):
        yield repr(getattr(thing, "shape", None)).encode() + thing.tobytes()
    elif isinstance(thing, str | bytes | int | float | None):
        yield repr(thing).encode()
    elif isinstance(thing, Mapping):
        inner = [x for pair in thing.items() for x in pair]
    elif isinstance(thing, list | tuple):
        inner = thing
    elif isinstance(thing, set | frozenset):
        inner = sorted(map(digest, thing))
    elif isinstance(thing, partial):
        inner = thing.func, thing.args, thing.keywords
    elif inspect.ismethod(thing):
        inner = thing.__func__, thing.__self__
    elif inspect.iscode(thing):
        inner = thing.co_code, thing.co_consts, thing.co_names
    elif inspect.isfunction(thing):
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        inner = thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells
    elif inspect.isclass(thing) and "<locals>" in thing.__qualname__:
        inner = [x for name, x in vars(thing).items() if name != "__firstlineno__"]
    else:
        yield code_of(thing).__qualname__.encode()
        inner = () if inspect.isclass(thing) else [getattr(thing, "__dict__", None)]
    for each in inner:
        yield from _contents(each, [*enclosing, id(thing)])
