"""A function or a trained agent, as a policy on logged observations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchtd.arrays import Array
from torchtd.errors import InputError, headline
from torchtd.offline.log import numbered
from torchtd.policies import mixed, restricted

_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Policy:
    """A policy that can be asked for its probabilities at logged observations.

    Attributes:
        name: `target` or `behavior`, for messages.
        source: a trained agent, which acts greedily, or a function from flattened float32
            observations `[B, d]` to probabilities `[B, actions]`.
        epsilon: the share of uniform actions mixed in.
    """

    name: str
    source: Any
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        if not callable(self.source):
            raise InputError(
                f"{self.name} must be a function or an agent. Name a column in `columns`."
            )

    @property
    def adapter(self) -> Any:
        """What an agent from a Gymnasium environment knows of its spaces, or else None."""
        return getattr(getattr(self.source, "problem", None), "adapter", None)

    def probabilities(self, obs: Array, mask: Array | None = None) -> Array:
        """The probabilities `[rows, actions]`, among the actions that each row of `mask` allows."""
        parts = []
        for first in range(0, len(obs), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            parts.append(self._ask(obs[rows], None if mask is None else mask[rows]))
        return np.concatenate(parts)

    def _ask(self, obs: Array, mask: Array | None) -> Array:
        try:
            with torch.no_grad():
                if hasattr(self.source, "problem"):
                    p, mask = self._ask_agent(obs, mask)
                else:
                    function = getattr(self.source, "policy", self.source)
                    p = np.asarray(function(torch.tensor(obs, dtype=torch.float32)), float)
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else headline(error)
            raise InputError(
                f"The {self.name} policy failed on observations {list(obs.shape)}. {cause}"
            ) from error
        if p.ndim != 2 or len(p) != len(obs):
            raise InputError(
                f"The {self.name} policy must give [{len(obs)}, actions], not {list(p.shape)}."
            )
        probs, allowed = torch.tensor(p), None
        if mask is not None:
            _require_width(mask, p.shape[1])
            allowed = torch.tensor(mask)
            # The total is kept, so that probabilities that do not sum to 1 are still found out.
            probs = restricted(probs, allowed) * probs.sum(1, keepdim=True)
        return mixed(probs, self.epsilon, allowed).numpy()

    def _ask_agent(self, obs: Array, mask: Array | None) -> tuple[Array, Array | None]:
        """The probabilities and the mask, which may be an entry of the observation."""
        agent = self.source
        _, firsts, which = np.unique(numbered(obs), return_index=True, return_inverse=True)
        distinct: Any = obs[firsts]
        if self.adapter:
            # Imported here, since only an agent from Gymnasium needs Gymnasium.
            from torchtd.offline.observations import from_rows

            distinct = from_rows(self.adapter.space, distinct)
            if mask is None and isinstance(distinct[0], dict) and "action_mask" in distinct[0]:
                mask = np.array([each["action_mask"] != 0 for each in distinct])[which]
        if mask is None or (self.adapter and not agent.masks):
            return agent.policy(agent.batch(distinct)).cpu().double().numpy()[which], None
        _require_width(mask, agent.problem.spaces.num_actions)
        batch = agent.batch(distinct)[which]
        p = agent.policy(batch, torch.tensor(mask, device=batch.device))
        return p.cpu().double().numpy(), mask


def as_policy(name: str, source: Any) -> Policy | None:
    return source if source is None or isinstance(source, Policy) else Policy(name, source)


def _require_width(mask: Array, actions: int) -> None:
    if mask.shape[1] != actions:
        raise InputError(f"The action mask has {mask.shape[1]} entries, for {actions} actions.")
