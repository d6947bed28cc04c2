"""A constant that is added to all of a network's values."""

from typing import Any

import torch
from torch import Tensor, nn


def with_offset(network: nn.Module) -> nn.Module:
    """Give `network` a buffer `centering_offset` that is added to its outputs, and return it.

    The offset is 0 in training. Reward centering learns values that are too low by R̄/(1 − γ), so
    afterwards the offset is set to that amount.
    """
    network.register_buffer("centering_offset", torch.zeros(()))
    network.register_forward_hook(_add_offset)
    return network


def _add_offset(network: Any, inputs: object, outputs: Tensor) -> Tensor:
    return outputs + network.centering_offset
