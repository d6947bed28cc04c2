"""From the arguments of `torchtd.run`, which may hold classes and objects, to a config."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from os import PathLike, fspath
from typing import Any

import torch

from torchtd.building import choices
from torchtd.config.composing import compose_training
from torchtd.config.files import GROUPS, options, part_key
from torchtd.config.flat import Config, is_plain
from torchtd.config.schema import trainer_keys
from torchtd.envs.global_generators import restored_afterwards
from torchtd.errors import InputError, unknown
from torchtd.losses import Loss
from torchtd.naming import Copies, digest, name_of


def config_of(arguments: Mapping[str, Any]) -> Config:
    """The config that the command line would compose for the same keys."""
    keys: Config = {}
    for name, value in arguments.items():
        if name in GROUPS:
            keys |= {f"{name}.{key}": x for key, x in _of_group(name, value).items()}
        elif isinstance(value, Mapping):
            keys |= {f"{name}.{key}": _plain(x) for key, x in value.items()}
        elif name == "metrics" and value is not None:
            listed = value if isinstance(value, list | tuple) else [value]
            keys[name] = [x if isinstance(x, str) else name_of(_maker(x)) for x in listed]
        else:
            keys[name] = _plain(value)
    words = []
    for group, key in (*((group, f"{group}.name") for group in GROUPS), ("preset", "preset")):
        if key in keys:
            if (option := keys.pop(key)) not in options(group):
                raise unknown(group, option, options(group))
            words.append(f"{'+' if group == 'preset' else ''}{group}={option}")
    config = compose_training(words)
    known = {key.partition(".")[0] for key in trainer_keys()} | {*GROUPS}
    if strays := [key for key in arguments if key.partition(".")[0] not in (*known, "preset")]:
        raise unknown("key", strays[0], known)
    config |= keys
    config["given"] = [key for key in config if key in keys or key in config["given"]]
    return config | {"spare": [key for key in config["spare"] if key not in keys]}


def _of_group(group: str, value: Any) -> Config:
    """The keys that one group's argument stands for, without the group's prefix."""
    key = part_key(group).partition(".")[2]
    if isinstance(value, list | tuple | int | float | None):
        raise InputError(
            f"{group} must be an option's name, a dictionary of keys or your own part, but is "
            f"{value!r}."
        )
    if isinstance(value, str) and not re.search("[.:]", value):
        return {"name": value}
    keys = {k: _plain(x) for k, x in value.items()} if isinstance(value, Mapping) else {key: value}
    if key not in keys:
        return _with_names(group, keys)
    target = keys.pop(key)
    if group != "algo":
        keys.setdefault("name", "custom")
    if isinstance(target, str):
        return _with_names(group, keys) | {key: target}
    target, own = _taken_apart(group, target)
    keys = own | keys
    # A value that a config cannot hold, such as a tensor, is bound to the part's constructor.
    bound = [k for k, x in keys.items() if not is_plain(x) and f"{group}.{k}" not in trainer_keys()]
    if bound and group not in ("algo", "optim"):
        target = partial(target, **{k: keys.pop(k) for k in bound})
    return _with_names(group, keys) | {key: name_of(target)}


def _with_names(group: str, keys: Config) -> Config:
    """The keys, with names in place of functions given for the trainer's keys.

    Raises an `InputError` for any other value that a config cannot hold.
    """
    found = {}
    for key, value in keys.items():
        if callable(value) and f"{group}.{key}" in trainer_keys():
            value = name_of(value)
        if not is_plain(value):
            raise InputError(
                f"{group}.{key} is a {type(value).__name__}, which a run folder cannot store. Give "
                "a number, text or list, or else fix it in a subclass."
            )
        found[key] = value
    return found


def _taken_apart(group: str, target: Any) -> tuple[Any, Config]:
    """Split a user's part into a constructor and the keys to call it with.

    A finished object becomes its class and keys if those rebuild it, so that another process can
    open its run folder. Otherwise the constructor returns copies of the object.
    """
    if isinstance(target, partial) and not target.args:
        lists = {key: x for key, x in target.keywords.items() if isinstance(_plain(x), list)}
        own = {key: _plain(x) for key, x in target.keywords.items() if key not in lists}
        if group in ("algo", "optim"):
            return target.func, own | _plain(lists)
        return partial(target.func, **lists) if lists else target.func, own  # They make no grid.
    if isinstance(target, Loss):
        name = type(target).__name__
        raise InputError(
            f"Each run builds a rule of its own, so give the class {name} and its keys."
        )
    if not isinstance(maker := _maker(target), Copies):
        return maker, {}
    part = choices.part(group, name_of(type(target)))
    if isinstance(target, torch.optim.Optimizer):
        known = vars(target) | target.defaults
        if lost := [key for key in part.keys if key not in known and not part.keys[key].forwarded]:
            raise InputError(
                f"This {part.name} does not show its {lost[0]}. Give its class and keys."
            )
        return type(target), _plain({key: known[key] for key in (*part.keys, "lr") if key in known})
    with suppress(Exception), restored_afterwards():  # Its attributes need not be its keywords.
        own = {key: getattr(target, key) for key in part.parameters}
        scalars = all(isinstance(x, int | float | str | None) for x in own.values())
        are_keys = scalars and own.keys() <= {*part.keys, "gamma"}
        if group != "net" and are_keys and digest(type(target)(**own)) == digest(target):
            return type(target), _plain(own)
    return maker, {}


def _maker(part: Any) -> Any:
    is_maker = inspect.isclass(part) or inspect.isroutine(part) or isinstance(part, partial)
    return part if is_maker else Copies(part)


def _plain(value: Any) -> Any:
    """Numbers, lists and paths in the types that a config holds them in."""
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple | range):
        return [*map(_plain, value)]
    return value.tolist() if getattr(value, "ndim", 2) in (0, 1) else value
