"""Networks with hidden layers."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated

import torch
from torch import Tensor, nn

from torchtd.errors import InputError, unknown
from torchtd.keys import SIZE, Choice, Number, Numbers, Size
from torchtd.nets.linear import flat_size

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "tanh": nn.Tanh,
}


class MLP(nn.Module):
    """A multilayer perceptron on flattened observations.

    Args:
        obs_shape: the shape of one observation, or its length.
        num_outputs: 1 for state values, or the number of actions.
        hidden: the widths of the hidden layers.
        activation: `relu`, `leaky_relu` or `tanh`.
        layer_norm: normalise each layer before its activation, with no learned scale.
        sparsity: the share of each unit's weights that start at zero. If it is above 0, all biases
            start at zero too (Elsayed, Vasan & Mahmood 2024).

    Attributes:
        hidden_size: the width of the last hidden layer, for building an `AuxHead`.
    """

    def __init__(
        self,
        obs_shape: int | Sequence[int],
        num_outputs: int = 1,
        hidden: Annotated[Sequence[int], Numbers(SIZE)] = (64, 64),
        activation: Annotated[str, Choice([*ACTIVATIONS])] = "relu",
        layer_norm: bool = False,
        sparsity: Annotated[float, Number(0, 1, open="high")] = 0.0,
    ) -> None:
        super().__init__()
        widths = [flat_size(obs_shape), *hidden]
        self.trunk = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.trunk.append(nn.Linear(inputs, outputs))
            self.trunk.extend(_nonlinearity([outputs], activation, layer_norm))
        self.head = nn.Linear(widths[-1], num_outputs)
        self.hidden_size = widths[-1]
        _sparsify(self, sparsity)

    def forward(self, obs: Tensor) -> Tensor:
        """The values, `[B, num_outputs]`."""
        return self.forward_with_hidden(obs)[0]

    def forward_with_hidden(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and the last hidden layer for an `AuxHead`."""
        hidden = self.trunk(obs.flatten(1))
        return self.head(hidden), hidden


class Conv(nn.Module):
    """One convolution and an `MLP`, for `[height, width, channels]` images as Gymnasium's are.

    `[height, width]` is an image of one channel. The defaults are the network of MinAtar
    (Young & Tian 2019).

    Args:
        obs_shape: the shape of one image.
        num_outputs: 1 for state values, or the number of actions.
        channels: the number of filters in the convolution.
        kernel_size: the side of each square filter, in pixels. The stride is 1, with no padding.
        hidden: the widths of the hidden layers after the convolution.
        activation: `relu`, `leaky_relu` or `tanh`.
        layer_norm: normalise the convolution and each hidden layer before its activation, with no
            learned scale.
        sparsity: the share of each filter's and each unit's weights that start at zero. If it is
            above 0, all biases start at zero too (Elsayed, Vasan & Mahmood 2024).
        channels_first: images are `[channels, height, width]`, or
            `[frames, height, width, channels]`, as `FrameStackObservation` makes them.

    Attributes:
        hidden_size: the width of the last hidden layer, for building an `AuxHead`.
    """

    def __init__(
        self,
        obs_shape: Sequence[int],
        num_outputs: int = 1,
        channels: Size = 16,
        kernel_size: Size = 3,
        hidden: Annotated[Sequence[int], Numbers(SIZE)] = (128,),
        activation: Annotated[str, Choice([*ACTIVATIONS])] = "relu",
        layer_norm: bool = False,
        sparsity: Annotated[float, Number(0, 1, open="high")] = 0.0,
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        self.channels_first = channels_first
        image = [*obs_shape[1:], obs_shape[0]] if channels_first else obs_shape
        if not 2 <= len(image) <= 4 or min(image[:2]) < kernel_size:
            raise InputError(
                f"a conv net needs [height, width, channels] images of at least {kernel_size} "
                f"pixels a side, but observations have shape {list(obs_shape)}"
            )
        height, width, depth = *image[:2], math.prod(image[2:])
        shape = [height - kernel_size + 1, width - kernel_size + 1, channels]
        self.kernel_size = kernel_size
        # The convolution is written as a linear layer on image patches, so that a batch of runs
        # needs only one batched matrix product.
        self.filters = nn.Sequential(
            nn.Linear(kernel_size**2 * depth, channels),
            *_nonlinearity(shape, activation, layer_norm),
        )
        _sparsify(self.filters, sparsity)
        self.mlp = MLP(shape, num_outputs, hidden, activation, layer_norm, sparsity)
        self.hidden_size = self.mlp.hidden_size

    def forward(self, obs: Tensor) -> Tensor:
        """The values, `[B, num_outputs]`."""
        return self.forward_with_hidden(obs)[0]

    def forward_with_hidden(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and the last hidden layer for an `AuxHead`."""
        obs = obs.movedim(1, -1) if self.channels_first else obs
        patches = obs.unfold(1, self.kernel_size, 1).unfold(2, self.kernel_size, 1).flatten(3)
        return self.mlp.forward_with_hidden(self.filters(patches))


def looks_channels_first(shape: Sequence[int]) -> bool:
    """Whether an image's first axis is its channels or frames, going by its shape.

    >>> [looks_channels_first(x) for x in [(4, 84, 84), (3, 210, 160), (10, 10, 4), (8, 8, 20)]]
    [True, True, False, False]
    """
    if len(shape) != 3:
        return len(shape) == 4
    first, *rest = shape
    few = first < min(rest) and (first <= 4 or 2 * first <= min(rest))
    return first != rest[0] and (rest[0] == rest[1] or few)


def _nonlinearity(shape: list[int], activation: str, layer_norm: bool) -> list[nn.Module]:
    if activation not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
    norm = [nn.LayerNorm(shape, elementwise_affine=False)] if layer_norm else []
    return [*norm, ACTIVATIONS[activation]()]


@torch.no_grad()
def _sparsify(network: nn.Module, sparsity: float) -> None:
    if not sparsity:
        return
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            zeros = min(math.ceil(sparsity * layer.in_features), layer.in_features - 1)
            layer.weight.scatter_(1, torch.rand(layer.weight.shape).argsort(1)[:, :zeros], 0)
            layer.bias.zero_()
