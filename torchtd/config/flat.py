"""A config as a flat dictionary with dotted keys, which is how it is composed and stored."""

import json
from collections.abc import Mapping
from typing import Any

from torchtd.naming import short

type Config = dict[str, Any]


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Config:
    """A nested config as a flat one, in which each group's name is the prefix of its keys.

    A dictionary inside a group, such as `env.kwargs`, stays whole.
    """
    flat: Config = {}
    for key, value in nested.items():
        is_group = isinstance(value, Mapping) and not prefix
        flat |= flatten(value, f"{key}.") if is_group else {prefix + key: value}
    return flat


def nest(flat: Config) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return nested


def is_plain(value: Any) -> bool:
    """Whether a config can hold the value: None, a number, text, or a list or dictionary
    of them."""
    if isinstance(value, list | dict):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, bool | int | float | str)


def title(config: Config, group: str) -> str:
    """What to call a group's choice: the name of a user's part, or else of the option."""
    part = config.get("algo.rule" if group == "algo" else f"{group}._target_") or ""
    return short(part) if short(part) != part else config[f"{group}.name"]


def label(params: Config) -> str:
    """Keys and values as on the command line."""
    return " ".join(f"{key.removesuffix('.name')}={_text(x)}" for key, x in params.items())


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return f"{value:.10g}" if isinstance(value, float) else str(value)
