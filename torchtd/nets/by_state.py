"""A network that is evaluated once for each state, however often a batch names that state."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn


class ByState(nn.Module):
    """A wrapper that takes state numbers, `[B]`, in place of features.

    It runs `network` once on all the states, and picks out the rows that were asked for. It shares
    the network's parameters, under the same names.

    Args:
        network: the network to wrap.
        features: each state's features, `[states, ...]`.
    """

    def __init__(self, network: nn.Module, features: Tensor) -> None:
        super().__init__()
        shared = {name: vars(network)[name] for name in ("_parameters", "_buffers", "_modules")}
        vars(self).update(shared, _by_state=(network, features), training=network.training)

    def forward(self, states: Tensor) -> Tensor:
        network, features = self._inner()
        return network(features)[states]

    @property
    def forward_with_hidden(self) -> Callable[[Tensor], tuple[Tensor, ...]]:
        """The network's `forward_with_hidden`, as a function of state numbers.

        It is a property so that `hasattr` is false when the network lacks that method.
        """
        network, features = self._inner()
        both = network.forward_with_hidden
        return lambda states: tuple(x[states] for x in both(features))

    def _inner(self) -> tuple[Any, Tensor]:
        network, features = vars(self)["_by_state"]
        network.training = self.training
        return network, features
