"""Loops that run in Python. They need nothing but torch's public interface."""

import torch
from torch import Tensor

from torchtd.engine.program import BlockStep, Noise, commit
from torchtd.engine.streams import uniforms
from torchtd.trees import Write, tree_map

_DRAWS_AT_ONCE = 2**18


class EagerLoop:
    """Steps a block of runs as one batch, or run by run for networks that vmap cannot take."""

    concurrent, calling_back = False, None

    def __init__(self, step: BlockStep, batched: bool) -> None:
        self.step, self.batched = step, batched

    def __call__(self, flat: list[Tensor], count: int) -> list[Tensor]:
        program, num_state = self.step.program, self.step.num_state
        step = self._one_by_one
        if self.batched:
            step = self._alone if len(flat[0]) == 1 else self.step
        while count > 0:
            state, context = self.step.trees(flat)
            seeds, first = context["seed"], state[program.clock]
            ahead = max(
                1, min(count, _DRAWS_AT_ONCE // (len(seeds) * sum([1, *program.draws.values()])))
            )
            steps = first + torch.arange(ahead, dtype=first.dtype, device=first.device)[:, None]
            drawn = program.noise(seeds, steps)
            for i in range(ahead):
                if program.running and not self.step.running(flat):
                    return flat
                noise = {purpose: draws[:, i] for purpose, draws in drawn.items()}
                new = step(flat, noise)
                flat = [*map(commit, flat, new), *flat[num_state:]]
            count -= ahead
        return flat

    def _alone(self, flat: list[Tensor], noise: Noise) -> list[Tensor | Write]:
        """Step a block of one run, which is quicker without vmap."""
        new = self.step.one([x[0] for x in flat], tree_map(lambda draws: draws[:, 0], noise))
        return [
            Write(x.rows[None], x.values[None]) if isinstance(x, Write) else x[None] for x in new
        ]

    def _one_by_one(self, flat: list[Tensor], noise: Noise) -> list[Tensor | Write]:
        state, context = self.step.trees(flat)
        # A network that draws from torch's generator, as dropout does, gets the run's own stream.
        step = state[self.step.program.clock]
        halves = (uniforms(context["seed"], step, "torch", 2) * 2**24).long()
        results = []
        for run, seed in enumerate((halves[0] << 24 | halves[1]).tolist()):
            with torch.random.fork_rng([flat[0].device] if flat[0].is_cuda else []):
                torch.manual_seed(seed)
                own = tree_map(lambda draws, run=run: draws[:, run], noise)
                results.append(self.step.one([x[run] for x in flat], own))
        return [
            Write(*map(torch.stack, zip(*leaf, strict=True)))
            if isinstance(leaf[0], Write)
            else torch.stack(leaf)
            for leaf in zip(*results, strict=True)
        ]
