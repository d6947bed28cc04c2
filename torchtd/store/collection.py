"""Joins what the chunks' checkpoints hold into the run folder's results.

To save memory it works a *slab* at a time: one metric of some of the runs, `[runs, points]`.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchtd.arrays import Array
from torchtd.config.schema import Setting
from torchtd.store.chunks import Chunk
from torchtd.store.diagnostics import course
from torchtd.store.folder import RunFolder
from torchtd.store.history import History
from torchtd.store.statistics import is_single_weight, mean_of, scored
from torchtd.trees import Tree, tree_map

_NUMBERS_AT_ONCE = 2**22
_SMALL_BYTES = 2**24
_MOST_DIVERGENCES = 100


class Collection:
    """The results of a whole job, read from the checkpoints of its chunks.

    Attributes:
        by_run: each metric's `initial`, `final` and `average` as `[settings, seeds]`, once the
            metrics are written.
    """

    def __init__(
        self, folder: RunFolder, setting: Setting, chunks: list[Chunk], blank: History
    ) -> None:
        """`setting` is any one of the job's settings, and `blank` is an empty `History` for it."""
        self.folder, self.setting, self.blank = folder, setting, blank
        self.seeds, self.points = setting.seeds, blank.points
        self.shape = (max(chunk.settings[-1] for chunk in chunks) + 1, len(self.seeds))
        self.chunks = [chunk for chunk in chunks if (folder.path / chunk.checkpoint).exists()]
        self.positions = [chunk.positions(self.seeds) for chunk in self.chunks]
        self.by_run: dict[str, dict[str, Array]] = defaultdict(dict)
        self._small: dict[str, dict[str, Any]] = {}

    def write_metrics(self, staged: bool = False) -> None:
        """Write metrics.npz, up to the furthest point that any chunk has reached.

        A point that a run has not reached, or a metric that it lacks, is NaN.
        """
        names: dict[str, None] = {}
        length = 0
        for history in map(self._history, self.chunks):
            names |= dict.fromkeys(history.names)
            length = max(length, history.length)
        slabs = {name: self._slabs(name, length) for name in names}
        self.folder.write_metrics(self.points[:length], self.shape, slabs, staged)

    def ends(self) -> dict[str, Array]:
        """Each `History.ends`, as `[settings, seeds]`."""
        found: dict[str, Array] = defaultdict(lambda: np.full(self.shape, np.nan))
        for chunk, positions in zip(self.chunks, self.positions, strict=True):
            for name, values in self._history(chunk).ends.items():
                found[name].flat[positions] = values
        return dict(found)

    def add_divergences(self, entries: list[dict[str, Any]]) -> None:
        """Add to each setting's entry in the summary how its first diverged run came to diverge."""
        diverged = [(i, entry) for i, entry in enumerate(entries) if entry["diverged"]]
        for i, entry in diverged[:_MOST_DIVERGENCES]:
            seed = entry["diverged_seeds"][0]
            chunk = next(x for x in self.chunks if i in x.settings and seed in x.seeds)
            run = chunk.settings.index(i) * len(chunk.seeds) + chunk.seeds.index(seed)
            history = self._history(chunk)
            curves = {k: history.metric(k, runs=slice(run, run + 1))[0] for k in history.names}
            limits = {name: x or np.inf for name, x in entry["diverged_above"].items()}
            if limits.keys() & curves.keys():
                entry["divergence"] = {"seed": seed} | course(self.points, curves, limits)

    def weights(self) -> list[Tree]:
        """Each setting's weights, with seeds on the first axis. They stay on disk if possible."""
        parts: list[list[Tree]] = [[] for _ in range(self.shape[0])]
        for chunk in self.chunks:
            learned = self._saved(chunk)["weights"]
            each = {name: w.split(len(chunk.seeds)) for name, w in learned.items()}
            for rank, setting in enumerate(chunk.settings):
                parts[setting].append({name: w[rank] for name, w in each.items()})
        return [tree_map(lambda *w: torch.cat(w), *own) if own[1:] else own[0] for own in parts]

    def wrappers(self) -> list[list[bytes]]:
        """For each setting and seed, what its Gymnasium wrappers have learned."""
        found: list[list[bytes]] = [[] for _ in range(self.shape[0])]
        for chunk in self.chunks:
            environments = self._saved(chunk)["runs"]["environments"] or ()
            for run, saved in enumerate(environments[:: self.setting.num_envs]):
                found[chunk.settings[run // len(chunk.seeds)]].append(saved["wrappers"])
        return found

    def compiled(self) -> bool:
        return all(self._saved(chunk)["runs"]["engine"]["compiled"] for chunk in self.chunks)

    def block(self) -> int:
        return int(self._saved(self.chunks[0])["runs"]["engine"]["block"])

    def _slabs(self, name: str, length: int) -> Iterator[Array]:
        runs, size = self.shape[0] * self.shape[1], _NUMBERS_AT_ONCE // length + 1
        figures, counted = [], scored(self.points[:length], self.setting)
        for first in range(0, runs, size):
            slab = np.full((min(size, runs - first), length), np.nan, self.setting.dtype)
            for chunk, positions in zip(self.chunks, self.positions, strict=True):
                own = slice(*positions.searchsorted([first, first + size]))
                if own.start < own.stop and name in (history := self._history(chunk)).names:
                    slab[positions[own] - first, : history.length] = history.metric(name, runs=own)
            if not is_single_weight(name):
                figures.append(
                    np.stack([slab[:, 0], slab[:, -1], mean_of(name, slab[:, counted], 1)])
                )
            yield slab
        if figures:
            for kind, x in zip(("initial", "final", "average"), np.hstack(figures), strict=True):
                self.by_run[kind][name] = x.reshape(self.shape)

    def _history(self, chunk: Chunk) -> History:
        return copy.copy(self.blank).restore(self._saved(chunk)["history"])

    def _saved(self, chunk: Chunk) -> dict[str, Any]:
        """A chunk's checkpoint.

        Small ones are cached. A large one is mapped anew each time, so that what has been read does
        not stay in memory.
        """
        saved = self._small.get(chunk.checkpoint)
        saved = saved or self.folder.read_checkpoint(chunk.checkpoint, verify=False)
        assert saved
        if (self.folder.path / chunk.checkpoint).stat().st_size * len(self.chunks) < _SMALL_BYTES:
            self._small[chunk.checkpoint] = saved
        return saved
