"""A replay memory that holds each observation once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.transition import Transition
from torchtd.trees import Tree, Write

MAX_CAPACITY = 2**22
_OF_A_STATE = ("obs", "action_mask")
"""Fields that have a `next_` twin, which is the same field of the next slot."""


@dataclass(frozen=True)
class Replay:
    """A ring of slots, each an observation in its own dtype and the step taken from it.

    A step's S′ is the next slot's observation. So the newest observation, and the last of a
    truncated episode, fill a slot that has no step. No window starts at such a slot or runs
    past it, which is also what keeps the newest step from being joined to the oldest.

    Attributes:
        n: the steps in a window.
        fields: those of the batch to keep, besides observations, rewards and discounts.
    """

    capacity: int
    batch_size: int
    n: int
    fields: tuple[str, ...]

    def initial_state(self, batch: Transition) -> Tree:
        """The tables are views of one row, so they take no memory until they are copied."""
        blank = torch.zeros_like(self._pack(batch))
        of_states = {name: x for name, x in batch.tensors().items() if name in _OF_A_STATE}
        return {
            **{
                k: torch.zeros_like(x).expand(self.capacity, *x.shape[1:])
                for k, x in of_states.items()
            },
            "steps": blank.expand(self.capacity, -1),
            "written": blank.new_zeros((), dtype=torch.long),
            "open": blank.new_zeros((), dtype=torch.bool),
        }

    def add(self, state: Tree, batch: Transition) -> Tree:
        """Store a batch of one step."""
        slot = state["written"]
        if batch.first is not None:
            slot = slot + (state["open"] & (batch.first[0] != 0))
        rows, step = torch.stack([slot, slot + 1]) % self.capacity, self._pack(batch)
        fields = batch.tensors()
        pairs = {k: [fields[k], fields[f"next_{k}"]] for k in _OF_A_STATE if k in state}
        return {
            **{name: Write(rows, torch.cat(pair)) for name, pair in pairs.items()},
            "steps": Write(rows, torch.stack([step, torch.zeros_like(step)])),
            "written": slot + 1,
            "open": batch.discount[0] != 0,
        }

    def sample(self, state: Tree, like: Transition, uniform: Tensor) -> Transition:
        """Windows `[batch_size, n, ...]`. One that starts at a slot with no step weighs 0,
        and the others that much more."""
        filled = state["written"].clamp(1, self.capacity)
        starts = torch.minimum((uniform * filled).long(), filled - 1)
        slots = (starts[:, None] + torch.arange(self.n + 1, device=starts.device)) % self.capacity
        kept = self._kept(like)
        is_step, *columns = state["steps"][slots[:, :-1]].split(
            [1, *(x.numel() for x in kept.values())], -1
        )
        window = {
            name: column.reshape(self.batch_size, self.n, *x.shape[1:]).to(x.dtype)
            for (name, x), column in zip(kept.items(), columns, strict=True)
        }
        is_step = is_step[..., 0]
        weight = is_step * self.batch_size / is_step[:, 0].sum().clamp(min=1)
        window |= {"weight": weight * window.get("weight", 1), "first": is_step == 0}
        for name in (name for name in _OF_A_STATE if name in state):
            both = state[name][slots]
            window |= {name: both[:, :-1], f"next_{name}": both[:, 1:]}
        return Transition(**window)

    def _kept(self, batch: Transition) -> dict[str, Tensor]:
        wanted = ("reward", "discount", "weight", *self.fields)
        return {name: x for name, x in batch.tensors().items() if name in wanted}

    def _pack(self, batch: Transition) -> Tensor:
        columns = [torch.ones_like(batch.discount), *self._kept(batch).values()]
        return torch.cat([x.flatten().to(batch.discount.dtype) for x in columns])
