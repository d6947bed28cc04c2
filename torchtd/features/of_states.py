"""The features that follow from a problem's own states or observations."""

import numpy as np
import torch
from torch import nn

from torchtd.envs.benchmarks import dependent_features, inverted_features
from torchtd.envs.task import Spaces
from torchtd.errors import InputError
from torchtd.exact import MDP
from torchtd.features.binary import Aggregation
from torchtd.features.dense import Lookup, OneHot, Raw
from torchtd.resources import require_memory

_LARGEST_DEFAULT_TABLE = 2**20


def own(spaces: Spaces, mdp: MDP | None, linear: bool, nested_pixels: bool = True) -> nn.Module:
    """The problem's own features, or else its observations as they are.

    Discrete observations become one-hot vectors, and pixels are divided by 255.

    Args:
        spaces: the problem's observations and actions.
        mdp: the finite MDP, if the problem is one.
        linear: whether the network is linear. Discrete observations then get one feature per state,
            unless there are too many states.
        nested_pixels: divide pixels by 255 inside a Dict or Tuple too.
    """
    if mdp and mdp.given_features is not None:
        return Lookup(torch.tensor(mdp.given_features))
    if spaces.sizes:
        small = np.prod(spaces.sizes, dtype=float) <= _LARGEST_DEFAULT_TABLE
        return tabular(spaces) if linear and small else OneHot(spaces.sizes)
    pixels = np.asarray(spaces.pixels)
    if pixels.all() or not (pixels.any() and nested_pixels):
        return Raw(spaces.low.shape, 1 / 255 if pixels.all() else 1)
    return Raw(spaces.low.shape, np.where(pixels, 1 / 255, 1))


def tabular(spaces: Spaces) -> nn.Module:
    """One feature for each state. The observations must be discrete."""
    if not spaces.sizes:
        raise _not_finite()
    return Aggregation(spaces.low, spaces.high, spaces.sizes)


def inverted(mdp: MDP | None) -> nn.Module:
    return Lookup(torch.tensor(inverted_features(_states(mdp))))


def dependent(mdp: MDP | None) -> nn.Module:
    return Lookup(torch.tensor(dependent_features(_states(mdp))))


def _states(mdp: MDP | None) -> int:
    if not mdp:
        raise _not_finite()
    require_memory(24 * mdp.num_states**2, "Their table")
    return mdp.num_states


def _not_finite() -> InputError:
    return InputError("it needs finite states. Try features=tiles.")
