"""A network that is evaluated once for each state, however often a batch names that state."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn


class ByState(nn.Module):
    """`network` on the rows of `features`, called with their numbers. It has the network's own
    parameters, under the same names."""

    def __init__(self, network: nn.Module, features: Tensor) -> None:
        super().__init__()
        shared = {name: vars(network)[name] for name in ("_parameters", "_buffers", "_modules")}
        vars(self).update(shared, _by_state=(network, features), training=network.training)

    def forward(self, states: Tensor) -> Tensor:
        network, features = self._inner()
        return network(features)[states]

    @property
    def forward_with_hidden(self) -> Callable[[Tensor], tuple[Tensor, ...]]:
        """A property, so that it is missing when the network lacks it."""
        network, features = self._inner()
        both = network.forward_with_hidden
        return lambda states: tuple(x[states] for x in both(features))

    def _inner(self) -> tuple[Any, Tensor]:
        network, features = vars(self)["_by_state"]
        network.training = self.training
        return network, features
