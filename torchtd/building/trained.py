"""Loads a trained agent from a run folder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtd.building.problems import BUILT, Problem, make_problem
from torchtd.building.representation import Representation
from torchtd.config.grid import grid
from torchtd.envs.global_generators import OwnGenerators
from torchtd.errors import InputError, headline
from torchtd.features import Lookup
from torchtd.naming import locate
from torchtd.policies import greedy, masked
from torchtd.store.folder import RunFolder

if TYPE_CHECKING:
    from torchtd.envs.gym_bridge import Origin


class Agent(nn.Module):
    """The features and network of a trained run, as `torchtd.load` returns them.

    `act` and `values` take one observation, as its environment gives it. `policy`, and calling the
    agent itself, take a batch of raw observations, which `batch` makes. *Raw* means that the
    features have yet to be computed.

    Attributes:
        encoder: turns raw observations into features. A finite MDP's observation is `[state]`.
        network: the plain module that was trained.
        wrappers: the saved state of its Gymnasium environment's wrappers, such as running
            statistics.
        masks: whether it obeyed that environment's action masks in training.
        seed: the seed of the run.
    """

    wrappers: bytes | None = None
    masks = False
    seed = 0

    def __init__(self, problem: Problem, encoder: nn.Module, network: nn.Module) -> None:
        super().__init__()
        self.problem, self.encoder, self.network = problem, encoder, network

    def forward(self, obs: Tensor) -> Tensor:
        """The values of a batch of raw observations, with gradients.

        The result is `[batch, actions]` for action values, and `[batch, 1]` for state values.
        """
        shape = self.problem.spaces.low.shape  # Logs hold observations flattened.
        values: Tensor = self.network(self.encoder(obs.reshape(len(obs), *shape)))
        return values

    def policy(self, obs: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """The greedy policy's probabilities, `[batch, actions]`. Tied actions share them equally.

        Args:
            obs: a batch of raw observations.
            action_mask: which actions are allowed, if not all are.

        Raises:
            InputError: if the run learned state values, and so has no policy.
        """
        if not self.problem.control:
            raise InputError("This run learned state values, so it has no policy. Use values().")
        return greedy(masked(self(obs), action_mask))

    def environment(self, **kwargs: Any) -> Any:
        """Make the Gymnasium environment that the agent was trained in.

        If the environment draws a layout when it is made, it gets the same one as in training. A
        wrapper that normalises observations gets the statistics that the agent learned with, and
        does not update them.

        Args:
            **kwargs: passed to `gymnasium.make`, as in `render_mode="human"`.

        Raises:
            InputError: if the agent was not trained with `env=gym`.
        """
        from torchtd.envs.gym_bridge import make_env

        gym = self.problem.gym
        if not gym or not (origin := self.origin_in(gym.name)):
            raise InputError("This agent was not trained with env=gym.")
        with OwnGenerators(origin.seed):
            env = make_env(gym.env_id, self.problem.time_limit or 0, **gym.kwargs | kwargs)
        origin.lend_statistics(env)
        return env

    def origin_in(self, name: str) -> "Origin | None":
        """The seed and the wrappers' state with which to make the training environment again.

        Returns None unless the agent was trained in the Gymnasium environment whose id is `name`.
        """
        from torchtd.envs.gym_bridge import TRAINING, Origin, stream_seed

        if not self.problem.gym or self.problem.gym.name != name:
            return None
        return Origin(stream_seed(self.seed, TRAINING), self.wrappers)

    @torch.no_grad()
    def values(self, obs: Any) -> Tensor:
        """The learned values of one observation, as its environment gives it.

        The result is a scalar for state values, and `[actions]` for action values. It has no
        gradient.
        """
        return self(self.batch([obs]))[0].squeeze(-1)

    @torch.no_grad()
    def act(self, obs: Any, action_mask: Any = None) -> int:
        """Choose a greedy action. Ties are broken at random, as in training.

        Args:
            obs: one observation, as its environment gives it.
            action_mask: which actions are allowed, as in `info["action_mask"]`. If the agent
                trained with masks and the observation is a dictionary that holds one, that is the
                default.

        Returns:
            The action, numbered as the environment's `step` expects it.

        Raises:
            InputError: if `obs` is not an observation, or the run learned state values.
        """
        batch, adapter = self.batch([obs]), self.problem.adapter
        if action_mask is None and self.masks and isinstance(obs, Mapping):
            action_mask = obs.get("action_mask")
        if action_mask is not None:
            allowed = adapter.allowed(action_mask) if adapter else np.asarray(action_mask)
            action_mask = torch.as_tensor(allowed, device=batch.device)
        probabilities = self.policy(batch, action_mask)[0]
        return (adapter.first_action if adapter else 0) + int(torch.multinomial(probabilities, 1))

    def batch(self, observations: Any) -> Tensor:
        """Stack observations into the tensor that `forward` and `policy` take.

        Args:
            observations: a sequence of observations, each as its environment gives it.

        Raises:
            InputError: if one has the wrong type or shape, or is a discrete one that is out of
                range.
        """
        adapter, spaces = self.problem.adapter, self.problem.spaces
        convert = adapter.observation if adapter else partial(_shaped, spaces.low.shape)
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


def _shaped(shape: tuple[int, ...], obs: Any) -> Any:
    array = np.asarray(obs, float)
    return array.ravel() if len(shape) == 1 else array


def find_policy(key: str, name: str | Path) -> Any:
    """The agent of a run folder, or else the function `package.name`."""
    return load(name) if Path(name).is_dir() else locate(f"{key} (not a folder)", str(name))


def load(folder: str | Path, setting: int = 0, seed: int | None = None) -> Agent:
    """Load the agent of one finished run, on the CPU.

    The network, features and environment that the folder's config names are imported, so
    load only folders that you trust.

    Args:
        folder: the run folder.
        setting: the position of the run's setting among those in summary.json.
        seed: the run's seed. The default is the job's first.
    """
    run = RunFolder(folder)
    config, weights = run.read_config(), run.read_weights()
    if config is None or weights is None:
        raise InputError(f"{folder} holds no finished run.")
    settings = grid(run.with_own_problem(config))
    seeds = settings[0].seeds
    seed = seeds[0] if seed is None else seed
    if seed not in seeds or setting not in range(len(settings)):
        raise InputError(
            f"{folder} has settings 0 to {len(settings) - 1} and seeds {seeds[0]} to {seeds[-1]}."
        )
    BUILT.clear()
    problem = make_problem(settings[setting])
    representation = Representation(settings[setting], problem)
    with OwnGenerators(0):
        network = representation.network()
    own = {name: w[seeds.index(seed)] for name, w in weights["settings"][setting].items()}
    tensors: dict[str, Tensor] = dict(network.named_parameters(remove_duplicate=False))
    tensors |= network.named_buffers(remove_duplicate=False)
    if any(name not in own for name, _ in network.named_parameters()) or any(
        name not in tensors or tensors[name].shape != w.shape for name, w in own.items()
    ):
        raise InputError(f"The network's code has changed since {folder} was trained.")
    for name, w in own.items():
        tensors[name].data.copy_(w)
    encoder = representation.encoder
    if problem.features_of:
        encoder = Lookup(encoder.table.new_tensor(problem.features_of(seed)))
    agent = Agent(problem, encoder, network).eval()
    agent.wrappers = dict(zip(seeds, weights["wrappers"][setting], strict=False)).get(seed)
    agent.masks, agent.seed = bool(problem.gym and problem.gym.masks), seed
    return agent
