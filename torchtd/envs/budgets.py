"""Defaults that several finite problems share."""

from collections.abc import Mapping
from typing import Any

type Entry = Mapping[str, Mapping[str, Any]]

LINEAR_SGD = {"net": "linear", "optim": "sgd"}

NOISY_CONTROL: Entry = {"when": {"control": True, **LINEAR_SGD}, "set": {"lr_per_norm": 0.01}}
"""For control where rewards or successors are far from certain."""


def to_predict(steps: int) -> Entry:
    """The budget for prediction from samples."""
    return {"when": {"control": False, "updates": "sampled"}, "set": {"steps": steps}}
