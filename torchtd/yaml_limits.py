"""Refuses YAML that is small as text, but huge or very deeply nested once it is loaded."""

import math
from typing import Any

import yaml

from torchtd.errors import InputError

MAX_DEPTH = 20
TEXT_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
SAFE_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def require_modest(text: bytes | str, most_repeated: int) -> None:
    """Check the nesting, and that aliases such as `*name` repeat at most so many values."""
    anchors: dict[str | None, tuple[float, int]] = {}  # Each one's number of values, and depth
    unfinished: list[tuple[str | None, float, int]] = [(None, 0, 0)]
    repeated = 0.0
    for event in yaml.parse(text, TEXT_LOADER):
        size, depth = 1.0, 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = math.inf, 0  # An alias inside it would never end.
            unfinished.append((event.anchor, 0, 0))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size, depth = unfinished.pop()
            anchors[anchor] = size, depth = size + 1, depth + 1
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchors.get(event.anchor, (1, 0))
            repeated += size
        if len(unfinished) - 1 + depth > MAX_DEPTH:
            raise InputError(f"it is nested more than {MAX_DEPTH} levels deep")
        if repeated > most_repeated:
            raise InputError(f"its aliases repeat more than {most_repeated:,} values")
        anchor, total, deepest = unfinished[-1]
        unfinished[-1] = anchor, total + size, max(deepest, depth)
