"""Finds an optimizer's state, wherever the optimizer keeps it.

Most optimizers keep it in the attribute `state`. Some also keep counts in their parameter groups or
in other attributes, or wrap another optimizer. Here a *holder* is any dictionary that may contain
state, and an *entry* is one value in a holder.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from torchtd.attributes import as_tensor

type Place = tuple[str, str]
"""Where an entry is: its key, and its holder's label, such as a weight's name or `group 0`."""

_STRUCTURE = ("params", "defaults", "state", "param_groups", "capturable")


def holders(
    optimizer: torch.optim.Optimizer, weights: dict[str, Tensor], prefix: str = ""
) -> dict[str, dict[str, Any]]:
    """The dictionaries in which `optimizer`, or one that it wraps, may keep state, by label."""
    found = {prefix + name: optimizer.state[w] for name, w in weights.items()}
    found |= {f"{prefix}group {i}": group for i, group in enumerate(optimizer.param_groups)}
    found[f"{prefix}attributes"] = vars(optimizer)
    for name, inner in vars(optimizer).items():
        if isinstance(inner, torch.optim.Optimizer):
            found |= holders(inner, weights, f"{prefix}{name}/")
    return found


def entries(optimizer: torch.optim.Optimizer, weights: dict[str, Tensor]) -> dict[Place, Any]:
    """Each entry that consists of numbers and tensors, other than the weights themselves."""
    own, found = set(map(id, weights.values())), {}
    for label, holder in holders(optimizer, weights).items():
        for key, entry in holder.items():
            parts = [] if key in _STRUCTURE else pytree.tree_leaves(entry)
            if parts and all(
                isinstance(x, Tensor | int | float) and id(x) not in own for x in parts
            ):
                found[key, label] = entry
    return found


def frozen(found: dict[Place, Any]) -> dict[Place, list[Tensor]]:
    """A copy of each entry's leaves, to compare with later ones."""
    return {
        place: [as_tensor(x).clone() for x in pytree.tree_leaves(entry)]
        for place, entry in found.items()
    }


def alike(ours: list[Tensor] | None, theirs: list[Tensor] | None) -> bool:
    """Whether both lists exist, and their tensors are equal up to rounding."""
    if ours is None or theirs is None or len(ours) != len(theirs):
        return False
    return all(
        torch.allclose(a.double(), b.double(), 1e-6, 1e-12)
        for a, b in zip(ours, theirs, strict=True)
    )


def labels(label: str, entry: Any) -> Iterator[str]:
    """A name for each leaf of an entry."""
    count = len(pytree.tree_leaves(entry))
    yield from [label] if count == 1 else (f"{label}/{i}" for i in range(count))
