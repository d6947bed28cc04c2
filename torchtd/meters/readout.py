"""Evaluates the value networks of many runs."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchtd.building.assembly import Assembly
from torchtd.config.schema import Setting
from torchtd.engine import over_runs
from torchtd.functional import call_with
from torchtd.trees import Tree, leaves, tree_map

_NUMBERS_AT_ONCE = 2**22


class Readout:
    """A copy of the value network in evaluation mode, to be called with any run's weights.

    It computes in `dtype`, which by default is that of training.
    """

    def __init__(self, assembly: Assembly, dtype: torch.dtype | None = None) -> None:
        self.problem, self.like = assembly.problem, assembly.like
        self.dtype = dtype or assembly.like.dtype
        self.network = copy.deepcopy(assembly.networks["value"]).eval().to(self.dtype)
        self.encoder = copy.deepcopy(assembly.encoder).to(self.dtype)

    def outputs(self, weights: Tree, inputs: Tensor) -> Tensor:
        """One run's outputs, for observations that are already encoded."""
        return call_with(self.network, weights, self.network, inputs)

    def values(self, weights: Tree, raw: Tensor) -> Tensor:
        return self.outputs(weights, self.encoder(raw))

    def in_parts(
        self, function: Callable[..., Tensor], numbers: int, weights: Tree, *more: Tensor
    ) -> Iterator[Tensor]:
        """Yield `function(weights, *more)` for all the runs, a group of runs at a time.

        `numbers` is about how many numbers one run needs in memory. It sets the size of the groups.
        """
        size = max(_NUMBERS_AT_ONCE // numbers, 1)
        for first in range(0, len(leaves(weights)[0]), size):
            cut = partial(self._part, slice(first, first + size))
            yield over_runs(function, tree_map(cut, weights), *map(cut, more))

    def _part(self, runs: slice, x: Tensor) -> Tensor:
        return x[runs].to(self.dtype) if x.is_floating_point() else x[runs]


class Tasks:
    """Builds one run's task, since the runs of a batch may differ in their `env.` keys.

    Attributes:
        hyper: the values of those keys, each `[runs]`.
    """

    def __init__(self, assembly: Assembly, settings: list[Setting], seeds: range) -> None:
        self.assembly, each = assembly, assembly.hyper(settings, len(seeds))
        self.hyper = {k: x for k, x in each.items() if k.startswith("env.") and k != "env.gamma"}

    def __call__(self, hyper: Tree) -> Any:
        return self.assembly.experience.task(self.assembly.setting.with_values(hyper))
