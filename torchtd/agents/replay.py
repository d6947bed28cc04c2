"""A replay buffer that holds each observation once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.transition import Transition
from torchtd.trees import Tree, Write

_OF_A_STATE = ("obs", "action_mask")
"""Fields that describe a state. Their `next_` values are not stored, but read from the
next slot."""


@dataclass(frozen=True)
class Replay:
    """A replay buffer, as a ring of slots. Each holds an observation and the step taken from it.

    Observations keep their own dtype, and a step's S′ is the next slot's observation. So the newest
    observation, and the last of a truncated episode, fill a slot that has no step.

    A sample is a *window* of `n` consecutive steps. No window starts at a slot without a step or
    runs past one, which also keeps the newest step from being joined to the oldest.

    Each of a run's environments has a ring of its own. Their slots alternate in one table.

    Attributes:
        capacity: the number of slots in each ring.
        n: the number of steps in a window.
        fields: the fields of the batch to keep, besides observations, rewards and discounts.
        learned: the position in a window of the step that is learned from. If the slot there has no
            step, the window has a weight of 0.
    """

    capacity: int
    batch_size: int
    n: int
    fields: tuple[str, ...]
    learned: int = 0

    def initial_state(self, batch: Transition) -> Tree:
        """An empty replay buffer.

        Each table is a view of one row, and takes no memory until it is copied.
        """
        blank, rings = torch.zeros_like(self._pack(batch)), len(batch.reward)
        tables = {name: x for name, x in batch.tensors().items() if name in _OF_A_STATE}
        tables |= {"second_obs": batch.second.next_obs} if batch.second else {}
        return {
            **{
                name: torch.zeros_like(x[:1]).expand(self.capacity * rings, *x.shape[1:])
                for name, x in (tables | {"steps": blank}).items()
            },
            "written": blank.new_zeros(rings, dtype=torch.long).squeeze(0),
            "open": blank.new_zeros(rings, dtype=torch.bool).squeeze(0),
        }

    def add(self, state: Tree, batch: Transition) -> Tree:
        """Store one step of each environment."""
        slot, rings = state["written"], len(batch.reward)
        if batch.first is not None:
            slot = slot + (state["open"] & (batch.first.squeeze(0) != 0))
        rows, step = torch.stack([slot, slot + 1]) % self.capacity, self._pack(batch)
        if rings > 1:
            rows = (rows * rings + torch.arange(rings, device=rows.device)).flatten()
        fields = batch.tensors()
        pairs = {k: [fields[k], fields[f"next_{k}"]] for k in _OF_A_STATE if k in state}
        pairs |= {"second_obs": [batch.second.next_obs] * 2} if batch.second else {}
        return {
            **{name: Write(rows, torch.cat(pair)) for name, pair in pairs.items()},
            "steps": Write(rows, torch.cat([step, torch.zeros_like(step)])),
            "written": slot + 1,
            "open": batch.discount.squeeze(0) != 0,
        }

    def sample(self, state: Tree, like: Transition, uniform: Tensor) -> Transition:
        """Draw a batch of windows, `[batch_size, n, ...]`.

        A window with no step to learn from has a weight of 0. The others are weighted up to make up
        for it.
        """
        rings = len(like.reward)
        filled = state["written"].reshape(-1).amax().clamp(1, self.capacity) * rings
        starts = torch.minimum((uniform * filled).long(), filled - 1)
        onward = rings * (torch.arange(self.n + 1, device=starts.device) - self.learned)
        slots = (starts[:, None] + onward) % (self.capacity * rings)
        kept = self._kept(like)
        is_step, *columns = state["steps"][slots[:, :-1]].split(
            [1, *(x[0].numel() for x in kept.values())], -1
        )
        window: Tree = {
            name: column.reshape(self.batch_size, self.n, *x.shape[1:]).to(x.dtype)
            for (name, x), column in zip(kept.items(), columns, strict=True)
        }
        is_step = is_step[..., 0]
        weight = is_step * self.batch_size / is_step[:, self.learned].sum().clamp(min=1)
        first = (is_step == 0) | (window["first"] != 0) if "first" in window else is_step == 0
        window |= {"weight": weight * window.get("weight", 1), "first": first}
        for name in (name for name in _OF_A_STATE if name in state):
            both = state[name][slots]
            window |= {name: both[:, :-1], f"next_{name}": both[:, 1:]}
        if like.second:
            window["second.next_obs"] = state["second_obs"][slots[:, :-1]]
        return Transition.of_flat(window)

    def _kept(self, batch: Transition) -> dict[str, Tensor]:
        wanted = ("reward", "discount", "weight", *self.fields)
        return {k: x for k, x in batch.flat().items() if k.removeprefix("second.") in wanted}

    def _pack(self, batch: Transition) -> Tensor:
        columns = [torch.ones_like(batch.discount), *self._kept(batch).values()]
        return torch.cat([x.reshape(len(x), -1).to(batch.discount.dtype) for x in columns], 1)
