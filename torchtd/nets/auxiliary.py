"""Forms of h, the second estimate of the gradient-TD rules, that lean on the value network."""

import torch
from torch import Tensor, nn

from torchtd.functional import call_with, trainable
from torchtd.nets.linear import Linear


class AuxHead(Linear):
    """h as a linear head on the value network's last hidden layer (Ghiassian et al. 2020).

    Build it as `AuxHead(value.hidden_size, num_outputs)`. It starts at zero and sends no
    gradient into the trunk. The network needs `forward_with_hidden(obs) -> (outputs, hidden)`.
    """


class Tangent(nn.Module):
    """h(S) = ∇v(S)·h, with h the size of θ, which makes GTD2 and TDC exact for any smooth v.

    These are the nonlinear rules of Maei et al. (2009). Their expected update, with h at its
    least-squares solution, is −½∇PBE. It has the term −k, with k = (ρδ − h(S))∇²v(S)h. The loss
    of h has the gradient −k in θ already, so it is enough to let that through with its sign
    reversed.

    Args:
        value: the value network, to take the shapes from.
        curvature: false leaves k out, to see what it does.
    """

    def __init__(self, value: nn.Module, curvature: bool = True) -> None:
        super().__init__()
        self.curvature = curvature
        self.names = list(trainable(value))
        self.h = nn.ParameterList(torch.zeros_like(p) for p in trainable(value).values())

    def forward(self, value: nn.Module, obs: Tensor) -> Tensor:
        own = dict(value.named_parameters())
        weights = [own[name] for name in self.names]
        point = tuple(2 * p.detach() - p if self.curvature else p.detach() for p in weights)

        def values(*point: Tensor) -> Tensor:
            named = dict(zip(self.names, point, strict=True))
            return call_with(value, named, value, obs)

        # Jh is the derivative of the linear map u -> Jᵀu, so reverse mode twice gives it.
        outputs, pull_back = torch.func.vjp(values, *point)[:2]
        push_forward = torch.func.vjp(pull_back, torch.zeros_like(outputs))[1]
        along_h: Tensor = push_forward(tuple(self.h))[0]
        return along_h


def zero_last_layer(network: nn.Module) -> nn.Module:
    """Zero the last layer that `network` registered, so that as h it starts at zero."""
    last = [layer for layer in network.modules() if list(layer.parameters(recurse=False))][-1]
    for parameter in last.parameters(recurse=False):
        nn.init.zeros_(parameter)
    return network
