"""The features and the network that a setting names."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from torchtd import features, nets
from torchtd.envs.benchmarks import dependent_features, inverted_features
from torchtd.errors import InputError, headline
from torchtd.exact import MDP
from torchtd.exact.mdp import Array
from torchtd.experiment.memory import require_memory
from torchtd.experiment.problems import Problem, locate
from torchtd.experiment.settings import Setting

Binary = features.Tiles | features.Aggregation
_MOST_DEFAULT_FEATURES = 2**20


class Representation:
    """How a run sees the problem.

    Attributes:
        encoder: from a batch of raw observations to the network's input.
        sparse: whether that input is the indices of binary features.
        mdp: a finite problem, with these features if they are dense.
    """

    def __init__(self, setting: Setting, problem: Problem) -> None:
        self.setting, self.problem = setting, problem
        self.dtype: torch.dtype = getattr(torch, setting["dtype"])
        with _default_dtype(torch.float64):
            encoder = self._encoder()
            self.sparse = (
                isinstance(encoder, Binary)
                and setting["net.name"] == "linear"
                and not (problem.chain or setting["algo.normalize"] or setting["algo.usage"])
                and setting["algo.rule"] != "lstd"
                and not (problem.mdp and problem.mdp.initial_weights is not None)
            )
            if isinstance(encoder, Binary) and not self.sparse:
                encoder = features.Dense(encoder)
            self.mdp = problem.mdp
            if self.mdp and (problem.chain or self.mdp.initial_weights is not None):
                self.mdp = self._tabulated(self.mdp, encoder)
                encoder = features.Lookup(torch.tensor(self.mdp.features))
        self.encoder: Any = encoder.to(self.dtype)

    def network(self) -> nn.Module:
        """A new network, initialised from torch's generator."""
        if self.setting["net.name"] in ("mlp", "conv"):
            require_memory(32 * self._size, f"A network of {self._size:,} weights")
        network = self._bare_network()
        if self.setting["algo.normalize"]:
            network = nets.Normalized(network, self.encoder.shape)
        return network.to(self.dtype)

    @cached_property
    def _size(self) -> int:
        with torch.device("meta"):
            return sum(p.numel() for p in self._bare_network().parameters())

    @property
    def starts_alike(self) -> bool:
        """Whether every seed's network starts from the same weights."""
        return self.setting["net.name"] in ("linear", "averager", "spiral")

    def squared_norm(self) -> float:
        """About the largest x·x."""
        encoder = getattr(self.encoder, "binary", self.encoder)
        if isinstance(encoder, Binary):
            return encoder.num_active
        if isinstance(encoder, features.Lookup):
            return float(encoder.table.square().sum(-1).max())
        if isinstance(encoder, features.OneHot):
            return len(self.problem.spaces.low)
        return float(np.prod(encoder.shape))

    def _encoder(self) -> nn.Module:
        setting, spaces, mdp = self.setting, self.problem.spaces, self.problem.mdp
        name, linear = setting["features.name"], setting["net.name"] == "linear"
        if name == "own" and mdp and mdp.given_features is not None:
            return features.Lookup(torch.tensor(mdp.given_features))
        if name in ("inverted", "dependent") and mdp:
            require_memory(24 * mdp.num_states**2, f"features={name}")
            table = inverted_features if name == "inverted" else dependent_features
            return features.Lookup(torch.tensor(table(mdp.num_states)))
        if name in ("inverted", "dependent") or (name == "tabular" and not spaces.sizes):
            raise InputError(f"features={name} needs finite states. Try features=tiles.")
        if name in ("own", "tabular") and spaces.sizes:
            small = np.prod(spaces.sizes, dtype=float) <= _MOST_DEFAULT_FEATURES
            if name == "tabular" or (linear and small):
                return features.Aggregation(spaces.low, spaces.high, spaces.sizes)
            return features.OneHot(spaces.sizes)
        if name == "own":
            pixels = np.asarray(spaces.pixels)
            if pixels.all() or not (pixels.any() and setting["features.nested_pixels"]):
                return features.Raw(spaces.low.shape, 1 / 255 if pixels.all() else 1)
            return features.Raw(spaces.low.shape, np.where(pixels, 1 / 255, 1))

        low, high = setting["features.low"] or spaces.low, setting["features.high"] or spaces.high
        if not np.size(low) == np.size(high) == spaces.low.size:
            raise InputError(f"features.low and .high need {spaces.low.size} numbers each.")
        if name == "tiles":
            return features.Tiles(low, high, setting["features.tilings"], setting["features.tiles"])
        if name == "fourier":
            return features.Fourier(low, high, setting["features.order"])
        if name == "aggregation":
            return features.Aggregation(low, high, setting["features.bins"])
        return features.Scaled(low, high)

    def _tabulated(self, mdp: MDP, encoder: Any) -> MDP:
        if self.setting["features.name"] == "own" and mdp.given_features is not None:
            return mdp
        require_memory(32 * mdp.num_states * encoder.shape[0], "The table of features")
        return mdp.with_features(encoder(torch.arange(mdp.num_states)[:, None]).numpy())

    def _bare_network(self) -> nn.Module:
        setting, outputs = self.setting, self.problem.num_outputs
        name = setting["net.name"]
        if name == "custom":
            return self._custom_network()
        if name == "spiral":
            return nets.Spiral()
        if name in ("mlp", "conv"):
            build = nets.MLP if name == "mlp" else nets.Conv
            return build(self.encoder.shape, outputs, **setting.group("net"))

        network: Any
        if name == "averager":
            network = nets.Averager(self._anchors(), setting["net.bandwidth"])
        elif self.sparse:
            network = nets.SparseLinear(self.encoder.num_features, outputs)
        elif self.mdp and len(self.encoder.shape) == 2:
            network = nets.PairLinear(self.encoder.shape[1])
        else:
            network = nets.Linear(self.encoder.shape, outputs)
        initial = setting["net.initial"]
        if initial is None and self.mdp and self.mdp.initial_weights is not None:
            initial = self.mdp.initial_weights
            if name == "averager":
                initial = network.anchors.double().numpy(force=True) @ initial
        weight = network.double().weight.data
        weight.copy_(torch.as_tensor(0 if initial is None else initial, dtype=torch.float64))
        return network

    def _anchors(self) -> torch.Tensor:
        """The features of evenly spaced states."""
        table = self.encoder.table
        spaced: Array = np.linspace(0, len(table) - 1, min(self.setting["net.anchors"], len(table)))
        return table[spaced.round().astype(int)].unique(dim=0)

    def _custom_network(self) -> nn.Module:
        target = self.setting["net._target_"]
        if not target:
            raise InputError("net=custom needs net._target_=package.Class.")
        build, options = locate("net._target_", target), self.setting.group("net", "_target_")
        try:
            network = build(
                obs_shape=tuple(self.encoder.shape), num_outputs=self.problem.num_outputs, **options
            )
        except Exception as error:
            raise InputError(
                f"{target}(obs_shape=..., num_outputs=...) failed. {headline(error)}"
            ) from error
        if not isinstance(network, nn.Module):
            raise InputError(f"{target} must give an nn.Module, not {type(network).__name__}.")
        for layer in network.modules():  # As buffers, such tensors are each seed's own, and saved.
            for name in [name for name, x in vars(layer).items() if isinstance(x, torch.Tensor)]:
                layer.register_buffer(name, vars(layer).pop(name), persistent=False)
        if any(map(nn.parameter.is_lazy, network.parameters())):
            network(torch.zeros(2, *self.encoder.shape))
        if not any(p.requires_grad for p in network.parameters()):
            raise InputError(f"{target} has no parameters to train.")
        return network


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
