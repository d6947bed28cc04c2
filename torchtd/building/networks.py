"""The built-in networks whose form depends on the problem and its features."""

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
from torch import nn

from torchtd import nets
from torchtd.errors import InputError
from torchtd.keys import Number, Size

if TYPE_CHECKING:
    from torchtd.building.representation import Representation


def linear(representation: Any, initial: float | None = None) -> nn.Module:
    """Linear in the features, with no bias.

    Args:
        initial: every weight's first value, if not 0 or the problem's own.
    """
    built: Representation = representation
    encoder, outputs = built.encoder, built.problem.num_outputs
    network: nn.Module
    if built.sparse:
        network = nets.SparseLinear(encoder.num_features, outputs)
    elif built.mdp and len(encoder.shape) == 2:
        network = nets.PairLinear(encoder.shape[1])
    else:
        network = nets.Linear(encoder.shape, outputs)
    own = built.mdp.initial_weights if built.mdp else None
    return _starting_at(own if initial is None else initial, network)


def averager(
    representation: Any,
    anchors: Size = 20,
    bandwidth: Annotated[float, Number()] = 0.0,
    initial: float | None = None,
) -> nn.Module:
    """A nearest-neighbour or kernel averager, which cannot diverge.

    Args:
        anchors: how many evenly spaced states hold a value.
        bandwidth: of a Gaussian kernel on the features, or 0 for the nearest neighbour.
        initial: every anchor's first value, if not 0 or the problem's own.
    """
    built: Representation = representation
    if not (built.mdp and built.problem.chain) or built.problem.features_of:
        raise InputError("an averager needs a finite prediction problem with fixed features")
    table = built.encoder.table
    spaced = np.linspace(0, len(table) - 1, min(anchors, len(table))).round().astype(int)
    network = nets.Averager(table[spaced].unique(dim=0), bandwidth)
    if initial is None and built.mdp.initial_weights is not None:
        return _starting_at(
            network.anchors.double().numpy(force=True) @ built.mdp.initial_weights, network
        )
    return _starting_at(initial, network)


def _starting_at(initial: Any, network: Any) -> nn.Module:
    weight = network.double().weight.data
    weight.copy_(torch.as_tensor(0 if initial is None else initial, dtype=torch.float64))
    return network
