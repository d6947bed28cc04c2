"""Forms of h, the second estimate of the gradient-TD rules, that are built on the value network."""

import torch
from torch import Tensor, nn

from torchtd.functional import call_with, trainable
from torchtd.nets.linear import Linear


class AuxHead(Linear):
    """h as a linear head on the value network's last hidden layer (Ghiassian et al. 2020).

    Build it as `AuxHead(value.hidden_size, num_outputs)`. It starts at zero and sends no
    gradient into the trunk. The network needs `forward_with_hidden(obs) -> (outputs, hidden)`.

    Args:
        obs_shape: the width of the value network's last hidden layer.
        num_outputs: the number of outputs, which must match the value network's.
    """


class Tangent(nn.Module):
    """h(S) = ∇v(S)·h, which makes GTD2 and TDC exact for any smooth v.

    The vector h has one entry for each of the value network's weights θ. With it, GTD2 and TDC are
    the nonlinear rules of Maei et al. (2009). When h is at its least-squares solution, their
    expected update is −½∇PBE, where PBE is the projected Bellman error.

    Those rules subtract a curvature term from the update of θ:

        k = (ρδ − h(S))∇²v(S)h

    The gradient of h's loss with respect to θ is already −k. So this module lets that gradient
    through to θ with its sign reversed, and needs no separate term.

    Args:
        value: the value network, from which the shapes of h are taken.
        curvature: whether to include k. Turn it off to see what k does.
    """

    def __init__(self, value: nn.Module, curvature: bool = True) -> None:
        super().__init__()
        self.curvature = curvature
        self.names = list(trainable(value))
        self.h = nn.ParameterList(torch.zeros_like(p) for p in trainable(value).values())

    def forward(self, value: nn.Module, obs: Tensor) -> Tensor:
        """∇v(S)·h for the network `value`, in the shape of that network's outputs."""
        own = dict(value.named_parameters())
        weights = [own[name] for name in self.names]
        # 2·p.detach() − p has the value of p, and passes back its gradient with the sign reversed.
        point = tuple(2 * p.detach() - p if self.curvature else p.detach() for p in weights)

        def values(*point: Tensor) -> Tensor:
            named = dict(zip(self.names, point, strict=True))
            return call_with(value, named, value, obs)

        # The result is Jh, where J is the Jacobian of the outputs in θ. Reverse mode gives the
        # linear map u -> Jᵀu, and reverse mode applied to that map gives h -> Jh.
        outputs, pull_back = torch.func.vjp(values, *point)[:2]
        push_forward = torch.func.vjp(pull_back, torch.zeros_like(outputs))[1]
        along_h: Tensor = push_forward(tuple(self.h))[0]
        return along_h


def zero_last_layer(network: nn.Module) -> nn.Module:
    """Zero the last layer of `network` in place, so that as h it starts at zero.

    The last layer is the last registered module that has parameters of its own. Returns `network`.
    """
    last = [layer for layer in network.modules() if list(layer.parameters(recurse=False))][-1]
    for parameter in last.parameters(recurse=False):
        nn.init.zeros_(parameter)
    return network
