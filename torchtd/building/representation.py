"""The features and the network that a setting names."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtd import features, nets
from torchtd.blame import blaming, where
from torchtd.building import choices
from torchtd.building.problems import Problem
from torchtd.config.schema import Setting
from torchtd.envs.global_generators import OwnGenerators
from torchtd.errors import InputError
from torchtd.exact import MDP
from torchtd.functional import as_buffers, default_dtype
from torchtd.nets.offset import with_offset
from torchtd.parts import Part
from torchtd.resources import require_memory

_SAMPLES_OF_THE_NORM = 16


def network_kind(setting: Setting) -> str | None:
    """The built-in option that the network is, or derives from."""
    return choices.kind("net", choices.part_of("net", setting.net).maker)


def is_deep(setting: Setting) -> bool:
    return network_kind(setting) not in ("linear", "averager", "spiral")


class Representation:
    """How a run sees the problem: its features, and the network that takes them.

    Attributes:
        encoder: from a batch of raw observations to the network's input.
        sparse: whether that input is the indices of binary features.
        mdp: the finite MDP, if there is one. It holds these features if it needs a table of them.
    """

    def __init__(self, setting: Setting, problem: Problem) -> None:
        self.setting, self.problem, self.mdp = setting, problem, problem.mdp
        self.dtype: torch.dtype = getattr(torch, setting.dtype)
        self.kind, self.deep = network_kind(setting), is_deep(setting)
        self.linear = self.kind == "linear" and setting.algo.heads == 1
        # Exact errors need a table of the features, and so do a problem's own first weights.
        tabulated = self.mdp and (problem.chain or self.mdp.initial_weights is not None)
        with default_dtype(torch.float64), OwnGenerators(0):
            encoder = self._encoder(choices.part_of("features", setting.features))
            binary = hasattr(encoder, "num_features") and hasattr(encoder, "num_active")
            self.sparse = binary and self.linear and bool(setting.features.sparse) and not tabulated
            if binary and not self.sparse:
                encoder = features.Dense(encoder)
            if self.mdp and tabulated:
                self.mdp = _with_features(self.mdp, encoder)
                encoder = features.Lookup(torch.tensor(self.mdp.features))
        self.encoder: Any = encoder.to(self.dtype)

    def network(self) -> nn.Module:
        """A new network, initialised from torch's generator."""
        if self.deep and self.setting.net.name != "custom":
            require_memory(32 * self._size, f"A network of {self._size:,} weights")
        network, algo = self._bare_network(), self.setting.algo
        if algo.heads > 1:
            network = self._with_heads(network.to(self.dtype), algo.heads)
        if algo.normalize:
            network = nets.Normalized(network, self.encoder.shape)
        if algo.centering:
            network = with_offset(network)
        return network.to(self.dtype)

    def example(self, rows: int) -> Tensor:
        """Some inputs of the network."""
        like = next(self.encoder.buffers(), torch.zeros(()))
        return self.encoder(self._observations(rows).to(like.device, self.dtype))

    def squared_norm(self) -> float:
        """An estimate of the largest squared norm x·x of a feature vector."""
        encoder = getattr(self.encoder, "binary", self.encoder)
        known = getattr(encoder, "num_active", None) or getattr(encoder, "squared_norm", None)
        return known or float(self.example(_SAMPLES_OF_THE_NORM).flatten(1).square().sum(1).max())

    @cached_property
    def _size(self) -> int:
        with torch.device("meta"):
            return sum(p.numel() for p in self._bare_network().parameters())

    @cached_property
    def _bounds(self) -> tuple[Any, Any]:
        own, spaces = self.setting.features, self.problem.spaces
        low, high = own.low or spaces.low, own.high or spaces.high
        if not np.size(low) == np.size(high) == spaces.low.size:
            raise InputError(f"features.low and .high need {spaces.low.size} numbers each.")
        return np.reshape(low, spaces.low.shape), np.reshape(high, spaces.low.shape)

    def _observations(self, rows: int) -> Tensor:
        """Raw observations, evenly spaced from one corner of the bounds to the other."""
        if sizes := self.problem.spaces.sizes:
            return torch.tensor(np.linspace(0, np.array(sizes) - 1, rows).round())
        low, high = (np.where(abs(x * 1.0) < 1e30, x, np.sign(x * 1.0)) for x in self._bounds)
        return torch.tensor(np.linspace(low, high, rows), dtype=torch.float64)

    def _encoder(self, part: Part) -> nn.Module:
        spaces, (low, high) = self.problem.spaces, self._bounds
        offered = {"spaces": spaces, "obs_shape": spaces.low.shape, "low": low, "high": high}
        encoder = part.build(
            self.setting.features.options, **offered, mdp=self.mdp, linear=self.linear
        )
        if not isinstance(encoder, nn.Module):
            raise InputError(f"{part.name} must give an nn.Module, not {type(encoder).__name__}.")
        if type(encoder).__module__.startswith(features.__name__):
            return encoder
        as_buffers(encoder)
        fixed = features.Fixed(encoder.double())
        with blaming(f"{part.name} failed on observations {[3, *spaces.low.shape]}"):
            output = fixed(self._observations(3))
        if not isinstance(output, Tensor) or output.dim() < 2 or len(output) != 3:
            found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"{where(encoder.forward)}: features must be [batch, ...], "
                f"but 3 observations gave {found}."
            )
        fixed.shape = tuple(output.shape[1:])
        return fixed

    def _with_heads(self, network: Any, count: int) -> nn.Module:
        outputs = self.problem.num_outputs
        if isinstance(network, nets.Linear):
            heads = nets.Heads(None, network.weight.shape[1], outputs, count)
            heads.heads.weight.data = network.weight.data.repeat(count, 1)
            return heads
        if not hasattr(network, "forward_with_hidden"):
            raise InputError(
                "algo.heads needs a plain linear network, or one with the method "
                "forward_with_hidden(obs), which returns its outputs and its last hidden layer."
            )
        hidden = network.forward_with_hidden(torch.zeros(2, *self.encoder.shape, dtype=self.dtype))[
            1
        ]
        return nets.Heads(network, hidden[0].numel(), outputs, count)

    def _bare_network(self) -> nn.Module:
        part, shape = choices.part_of("net", self.setting.net), getattr(self.encoder, "shape", ())
        sizes = {"obs_shape": tuple(shape), "num_outputs": self.problem.num_outputs}
        options = self.setting.net.options | (sizes if part.takes_any_key else {})
        network = part.build(options, representation=self, **sizes)
        if not isinstance(network, nn.Module):
            raise InputError(f"{part.name} must give an nn.Module, not {type(network).__name__}.")
        as_buffers(network)  # Such tensors are then each seed's own.
        if any(map(nn.parameter.is_lazy, network.parameters())):
            network(torch.zeros(2, *shape))
        if not any(p.requires_grad for p in network.parameters()):
            raise InputError(f"{part.name} has no parameters to train.")
        return network


def _with_features(mdp: MDP, encoder: Any) -> MDP:
    own = mdp.given_features
    if (
        own is not None
        and isinstance(encoder, features.Lookup)
        and np.array_equal(encoder.table, own)
    ):
        return mdp
    require_memory(32 * mdp.num_states * encoder.shape[0], "The table of features")
    return mdp.with_features(encoder(torch.arange(mdp.num_states)[:, None]).flatten(1).numpy())
