"""Divides a job's runs into chunks that fit in memory. They train one after another."""

from dataclasses import dataclass

import numpy as np

from torchtd.arrays import Array
from torchtd.config.schema import Setting
from torchtd.resources import total_memory

_USUAL_BYTES = 2e9


@dataclass(frozen=True)
class Chunk:
    """Some settings of one batch with all their seeds, or one setting with some of its seeds.

    Attributes:
        settings: their positions in the grid.
        checkpoint: the name of its file.
    """

    batch: int
    settings: list[int]
    seeds: range
    checkpoint: str

    def positions(self, seeds: range) -> Array:
        """Where its runs lie among the job's, which are settings × `seeds`."""
        first = np.array(self.settings)[:, None] * len(seeds)
        return np.asarray(first + np.array(self.seeds) - seeds.start).ravel()


def runs_that_fit(bytes_per_run: float, setting: Setting) -> int:
    """How many runs to put in one chunk.

    On a CPU, as many as fit in 2 GB, or one for each worker if that is more. On a GPU, as many as
    fit in a quarter of its memory. Either way they take at most half of the host's memory, but
    there is always at least one run.
    """
    room = int(0.5 * total_memory("cpu") / bytes_per_run)
    usual = max(int(_USUAL_BYTES / bytes_per_run), setting.workers)
    if setting.device == "cuda":  # Warming up and tuning kernels copy the state twice more.
        usual = int(0.25 * total_memory("cuda") / bytes_per_run)
    return max(min(usual, room), 1)


def divide(batches: list[list[int]], seeds: range, most: int) -> list[Chunk]:
    """Split each batch of settings into chunks of at most `most` runs."""
    chunks: list[Chunk] = []
    together = max(most // len(seeds), 1)
    for index, batch in enumerate(batches):
        for first in range(0, len(batch), together):
            for seed in range(0, len(seeds), most):
                name = f"checkpoint_{len(chunks) + 1}.pt" if chunks else "checkpoint.pt"
                settings = batch[first : first + together]
                chunks.append(Chunk(index, settings, seeds[seed : seed + most], name))
    return chunks
