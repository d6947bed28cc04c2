"""Local Minari datasets, as columns."""

from pathlib import Path
from typing import Any

import numpy as np

from torchtd.errors import InputError, headline
from torchtd.exact.mdp import Array

PREFIX = "minari:"


def read_minari(source: str) -> dict[str, Array]:
    """`source` is a dataset's folder, or `minari:ID`. Nothing is downloaded.

    Each entry of `infos` with a number per step becomes a column. Minari stores an entry for
    the reset too, which is left out.
    """
    try:
        import minari
    except ImportError:
        raise InputError("Reading Minari datasets needs torchtd's `minari` extra.") from None
    from torchtd.envs.gym_bridge import Adapter

    try:
        if source.startswith(PREFIX):
            dataset = minari.load_dataset(source.removeprefix(PREFIX), download=False)
        else:
            inner = Path(source, "data")
            dataset = minari.MinariDataset(inner if inner.is_dir() else source)
        adapter = Adapter(dataset)
        episodes = [_columns(episode, adapter) for episode in dataset.iterate_episodes()]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {source} as a Minari dataset. {headline(error)}") from error
    names = dict.fromkeys(name for episode in episodes for name in episode)
    return {
        name: np.concatenate([e.get(name, np.full(len(e["step"]), np.nan)) for e in episodes])
        for name in names
    }


def _columns(episode: Any, adapter: Any) -> dict[str, Array]:
    steps = len(episode.rewards)
    infos = {
        name: np.asarray(values)[-steps:]
        for name, values in (episode.infos or {}).items()
        if isinstance(values, np.ndarray) and values.shape in ((steps,), (steps + 1,))
    }
    obs = [adapter.observation(_at(episode.observations, t)).ravel() for t in range(steps)]
    return infos | {
        "episode": np.full(steps, episode.id),
        "step": np.arange(steps),
        "obs": np.stack(obs).astype(float),
        "action": np.asarray(episode.actions) - adapter.first_action,
        "reward": np.asarray(episode.rewards),
        "terminated": np.asarray(episode.terminations),
        "truncated": np.asarray(episode.truncations),
    }


def _at(observations: Any, t: int) -> Any:
    if isinstance(observations, dict):
        return {key: _at(part, t) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(_at(part, t) for part in observations)
    return observations[t]
