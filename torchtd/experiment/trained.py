"""Loads a trained agent from a run folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtd.errors import InputError, headline
from torchtd.experiment.folder import PROBLEM, WEIGHTS, RunFolder
from torchtd.experiment.problems import Problem, make_problem
from torchtd.experiment.representation import Representation
from torchtd.experiment.settings import grid, seeds_of
from torchtd.features import Lookup
from torchtd.policies import greedy


class Agent(nn.Module):
    """A trained run. Called on a batch of raw observations, it gives their values.

    Attributes:
        encoder: from raw observations to features. A finite MDP's observation is `[state]`.
        network: the plain module that was trained.
    """

    def __init__(self, problem: Problem, encoder: nn.Module, network: nn.Module) -> None:
        super().__init__()
        self.problem, self.encoder, self.network = problem, encoder, network

    def forward(self, obs: Tensor) -> Tensor:
        shape = self.problem.spaces.low.shape  # Logs hold observations flattened.
        values: Tensor = self.network(self.encoder(obs.reshape(len(obs), *shape)))
        return values

    def policy(self, obs: Tensor) -> Tensor:
        """The greedy policy's probabilities, for a batch of raw observations."""
        if not self.problem.control:
            raise InputError("This run learned state values, so it has no policy. Use values().")
        return greedy(self(obs))

    @torch.no_grad()
    def values(self, obs: Any) -> Tensor:
        """The value, or each action's, of one observation as its environment gives it."""
        return self(self.batch([obs]))[0].squeeze(-1)

    @torch.no_grad()
    def act(self, obs: Any) -> int:
        """A greedy action for one observation. Ties are broken at random, as in training."""
        probabilities = self.policy(self.batch([obs]))[0]
        first = self.problem.adapter.first_action if self.problem.adapter else 0
        return first + int(torch.multinomial(probabilities, 1))

    def batch(self, observations: Any) -> Tensor:
        """Observations as their environment gives them, in the form that `forward` takes."""
        adapter, spaces = self.problem.adapter, self.problem.spaces
        convert = adapter.observation if adapter else lambda x: np.asarray(x, float).ravel()
        try:
            array = np.stack([convert(x) for x in observations])
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(f"That is not an observation. {headline(error)}") from error
        if array.shape[1:] != spaces.low.shape:
            raise InputError(
                f"An observation has shape {list(spaces.low.shape)}, not {list(array.shape[1:])}."
            )
        if spaces.sizes and not ((array >= 0) & (array < spaces.sizes) & (array % 1 == 0)).all():
            raise InputError(f"An observation must be whole numbers below {list(spaces.sizes)}.")
        return torch.as_tensor(array, device=next(self.parameters()).device)


def load(folder: str | Path, setting: int = 0, seed: int | None = None) -> Agent:
    """The agent of one finished run, on the CPU.

    A custom network or Gymnasium environment that the folder's config names is imported, so
    load only folders that you trust.

    Args:
        setting: its position among the settings of summary.json.
        seed: the first, if left out.
    """
    run = RunFolder(folder)
    config, weights = run.read_config(), run.read_tensors(WEIGHTS)
    if config is None or weights is None:
        raise InputError(f"{folder} holds no finished run.")
    if config.get("env.file"):
        config["env.file"] = str(run.path / PROBLEM)
    settings, seeds = grid(config), seeds_of(config)
    seed = seeds[0] if seed is None else seed
    if seed not in seeds or setting not in range(len(settings)):
        raise InputError(
            f"{folder} has settings 0 to {len(settings) - 1} and seeds {seeds[0]} to {seeds[-1]}."
        )
    problem = make_problem(settings[setting])
    representation = Representation(settings[setting], problem)
    with torch.random.fork_rng([]):
        network = representation.network()
    own = {name: w[seeds.index(seed)] for name, w in weights["settings"][setting].items()}
    tensors = dict(network.named_parameters()) | dict(network.named_buffers())
    if any(name not in own for name, _ in network.named_parameters()) or any(
        name not in tensors or tensors[name].shape != w.shape for name, w in own.items()
    ):
        raise InputError(f"The network's code has changed since {folder} was trained.")
    for name, w in own.items():
        tensors[name].data.copy_(w)
    encoder = representation.encoder
    if problem.features_of:
        encoder = Lookup(encoder.table.new_tensor(problem.features_of(seed)))
    return Agent(problem, encoder, network).eval()
