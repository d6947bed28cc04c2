"""A config as a flat dictionary with dotted keys, and the grid of settings that it lists."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from torchtd.errors import InputError
from torchtd.experiment.keys import KEYS, makes_grid

type Config = dict[str, Any]
MAX_SETTINGS = 100_000


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Config:
    """Groups become prefixes. Dictionaries inside a group, such as `env.kwargs`, stay whole."""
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


class Setting:
    """One point of the grid. It notes which keys are read, to tell of those that do nothing.

    Attributes:
        params: the values of the listed keys.
        defaults: the values of the keys whose defaults differ between the grid's settings.
        varying: both together.
    """

    def __init__(
        self,
        config: Config,
        params: Config,
        defaults: Config | None = None,
        read: set[str] | None = None,
    ) -> None:
        self.config, self.params, self.defaults = config, params, defaults or {}
        self.varying = self.defaults | params
        self.read = set() if read is None else read

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return self.varying[key] if key in self.varying else self.config[key]

    def unnoted(self) -> "Setting":
        """The same setting, for checks whose reads do not show that a key has an effect."""
        return Setting(self.config, self.params, self.defaults)

    def get(self, key: str) -> Any:
        return self[key] if key in self.config else None

    def group(self, name: str, *without: str) -> Config:
        """A group's values by their short names, to pass as keyword arguments."""
        names = (key.removeprefix(f"{name}.") for key in self.config if key.startswith(f"{name}."))
        return {key: self[f"{name}.{key}"] for key in names if key not in ("name", *without)}


def grid(config: Config) -> list[Setting]:
    """Every combination of the listed values, the last key varying fastest."""
    lists = {key: value for key, value in config.items() if makes_grid(key, value)}
    if config["net.name"] == "custom":
        lists = {key: value for key, value in lists.items() if not key.startswith("net.")}
    if (count := math.prod(map(len, lists.values()))) > MAX_SETTINGS:
        raise InputError(f"This grid has {count:,} settings, and the limit is {MAX_SETTINGS:,}.")
    read: set[str] = set()
    defaults: list[Config] = config.get("per_setting") or [{}] * count
    each = zip(itertools.product(*lists.values()), defaults, strict=True)
    return [Setting(config, dict(zip(lists, x, strict=True)), own, read) for x, own in each]


def batches(settings: list[Setting]) -> list[list[int]]:
    """The settings that can train together, by index: those that differ only in tensors."""
    batched = {key for key in settings[0].varying if getattr(KEYS[key], "batched", False)}
    if settings[0]["updates"] == "expected":  # These go into the expected trace and emphasis.
        batched -= {"algo.lam", "algo.rho_clip", "algo.emphasis_beta"}
    found: dict[tuple[Any, ...], list[int]] = {}
    for index, setting in enumerate(settings):
        rest = tuple(value for key, value in setting.varying.items() if key not in batched)
        found.setdefault(rest, []).append(index)
    return list(found.values())


def envelope(settings: list[Setting]) -> Setting:
    """The largest value of each key, which decides what a batch needs: a trace if any λ > 0."""
    first = settings[0]
    largest = {key: max(setting.varying[key] for setting in settings) for key in first.varying}
    return Setting(first.config, largest, read=first.read)


def label(params: Config) -> str:
    """Keys and values as on the command line."""
    return " ".join(f"{key.removesuffix('.name')}={_text(x)}" for key, x in params.items())


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def runs_users_code(config: Config) -> bool:
    named = any(isinstance(config.get(key), str) for key in ("env.policy", "algo.interest"))
    return named or config["net.name"] == "custom" or config["env.name"] == "gym"


def seeds_of(config: Config) -> range:
    return range(config["seed"], config["seed"] + config["num_seeds"])
