"""Local Minari datasets, as columns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torchtd.arrays import Array
from torchtd.errors import InputError, headline

PREFIX = "minari:"


def is_minari(source: str) -> bool:
    marks = (Path(source, "data", "metadata.json"), Path(source, "metadata.json"))
    return source.startswith(PREFIX) or any(
        mark.is_file() and b"minari_version" in mark.read_bytes() for mark in marks
    )


def read_minari(source: str) -> tuple[dict[str, Array], int]:
    """The columns, and the number of the first action. Nothing is downloaded.

    `source` is a dataset's folder, or `minari:ID`. Each entry of `infos` becomes a column.
    """
    try:
        import minari
    except ImportError:
        raise InputError("Reading Minari datasets needs torchtd's `minari` extra.") from None
    from torchtd.envs.gym_spaces import Adapter

    try:
        if source.startswith(PREFIX):
            dataset = minari.load_dataset(source.removeprefix(PREFIX), download=False)
        else:
            inner = Path(source, "data")
            dataset = minari.MinariDataset(inner if inner.is_dir() else source)
        adapter = Adapter(dataset)
        episodes = [_columns(episode, adapter.space) for episode in dataset.iterate_episodes()]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {source} as a Minari dataset. {headline(error)}") from error
    shapes = {name: x.shape[1:] for episode in episodes for name, x in episode.items()}
    columns = {
        name: np.concatenate(
            [e.get(name, np.full((len(e["step"]), *shape), np.nan)) for e in episodes]
        )
        for name, shape in shapes.items()
    }
    return columns, adapter.first_action


def _columns(episode: Any, space: Any) -> dict[str, Array]:
    from torchtd.offline.observations import to_rows

    steps = len(episode.rewards)
    obs = to_rows(space, episode.observations, steps + 1)
    return dict(_infos(episode.infos or {}, steps)) | {
        "episode": np.full(steps, episode.id),
        "step": np.arange(steps),
        "obs": obs[:-1],
        "next_obs": obs[1:],
        "action": np.asarray(episode.actions),
        "reward": np.asarray(episode.rewards),
        "terminated": np.asarray(episode.terminations),
        "truncated": np.asarray(episode.truncations),
    }


def _infos(infos: dict[str, Any], steps: int, prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Yield each array in `infos` as a named column, with one entry for each step.

    Minari stores an entry for the reset too, which is one too many. A mask belongs with the
    observation that it came with, so its last entry is dropped. Any other entry belongs with the
    action that led to it, so the first is dropped.
    """
    for name, values in infos.items():
        if isinstance(values, dict):
            yield from _infos(values, steps, f"{prefix}{name}/")
        elif isinstance(values, np.ndarray) and values.shape[:1] == (steps + 1,):
            yield prefix + name, values[:-1] if name == "action_mask" else values[1:]
        elif (
            isinstance(values, np.ndarray)
            and values.shape[:1] == (steps,)
            and name != "action_mask"
        ):
            yield prefix + name, values
