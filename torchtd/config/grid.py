"""The settings that a config lists, and the batches that they train in.

A checked config says under `listed` which of its keys make the grid, and under `batched` which
keys may differ within a batch. So reading a run folder needs none of its parts.
"""

import itertools
import math

from torchtd.config.flat import Config
from torchtd.config.schema import Setting, typed
from torchtd.errors import InputError

MAX_SETTINGS = 100_000


def grid(config: Config) -> list[Setting]:
    """Every combination of the listed values, the last key varying fastest."""
    lists = {key: config[key] for key in config["listed"]}
    if (count := math.prod(map(len, lists.values()))) > MAX_SETTINGS:
        raise InputError(f"This grid has {count:,} settings, and the limit is {MAX_SETTINGS:,}.")
    whole, defaults = typed(config), config.get("per_setting") or [{}] * count
    params = (dict(zip(lists, x, strict=True)) for x in itertools.product(*lists.values()))
    return [whole.with_values(own | x, x) for x, own in zip(params, defaults, strict=True)]


def batches(settings: list[Setting]) -> list[list[int]]:
    """Group the indices of the settings that can train together as one batch.

    Such settings differ only in keys that reach the step as tensors.
    """
    batched = {*settings[0].config["batched"]}
    if settings[0].expected:  # These go into the expected trace and emphasis.
        batched -= {"algo.lam", "algo.rho_clip", "algo.emphasis_beta"}
    found: dict[tuple[object, ...], list[int]] = {}
    for index, setting in enumerate(settings):
        rest = tuple(value for key, value in setting.varying.items() if key not in batched)
        found.setdefault(rest, []).append(index)
    return list(found.values())


def envelope(settings: list[Setting]) -> Setting:
    """A setting with each key's largest value among `settings`.

    It decides what to build for their batch. For example, the batch has a trace if any λ is above
    0.
    """
    first = settings[0]
    return first.with_values({key: max(x.varying[key] for x in settings) for key in first.varying})
