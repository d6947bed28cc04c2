"""State is kept in trees: nested dictionaries with tensors at the leaves."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

type Tree = dict[str, Any]


class Write(NamedTuple):
    """An update to a few rows of a large leaf, meaning `leaf[rows] = values`.

    A step returns it in place of the new leaf, which saves copying the whole tensor. The engine
    writes the rows in place, after the step.

    Attributes:
        rows: the indices of the rows that change.
        values: their new contents. If an index repeats, its values must be equal.
    """

    rows: Tensor
    values: Tensor


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` leaf by leaf to trees of the same structure."""
    if isinstance(tree, Mapping):
        return {
            key: tree_map(function, branch, *(other[key] for other in others))
            for key, branch in tree.items()
        }
    return function(tree, *others)


def leaves(tree: Any, like: Any = None) -> list[Any]:
    """The leaves of `tree`, in the order of the keys of `like` if that is given."""
    found: list[Any] = []
    tree_map(lambda _, leaf: found.append(leaf), tree if like is None else like, tree)
    return found


def paths(tree: object, path: str = "") -> list[str]:
    """The path of each leaf, such as `learner/weights/value.weight`."""
    if not isinstance(tree, Mapping):
        return [path.removeprefix("/")]
    return [name for key, branch in tree.items() for name in paths(branch, f"{path}/{key}")]


def rebuild(like: Any, flat: Any) -> Any:
    """The inverse of `leaves`: a tree shaped as `like`, with its leaves taken from `flat`."""
    remaining = iter(flat)
    return tree_map(lambda _: next(remaining), like)


def choose(condition: Tensor, new: Any, old: Any) -> Any:
    """`new` if the scalar `condition` holds, else `old`, without branching on its value."""

    def pick(new: Tensor | Write, old: Tensor) -> Tensor | Write:
        if isinstance(new, Write):
            return Write(new.rows, torch.where(condition, new.values, old[new.rows]))
        return torch.where(condition, new, old)

    return tree_map(pick, new, old)


def size_in_bytes(tree: Any) -> int:
    return sum(leaf.numel() * leaf.element_size() for leaf in leaves(tree))
