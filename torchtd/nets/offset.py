"""A constant that is added to all of a network's values."""

from typing import Any

import torch
from torch import Tensor, nn


def with_offset(network: nn.Module) -> nn.Module:
    """`network`, now adding its new buffer `centering_offset` to its outputs.

    That is 0 in training. After reward centering it is R̄/(1 − γ), which the values were learned
    without.
    """
    network.register_buffer("centering_offset", torch.zeros(()))
    network.register_forward_hook(_add_offset)
    return network


def _add_offset(network: Any, inputs: object, outputs: Tensor) -> Tensor:
    return outputs + network.centering_offset
