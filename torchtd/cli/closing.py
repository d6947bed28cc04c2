"""What a finished command prints."""

import shlex

import torch

from torchtd.building.problems import environment
from torchtd.building.trained import load
from torchtd.config.flat import title
from torchtd.config.grid import grid
from torchtd.envs.maze import MazeMDP
from torchtd.store.folder import RunFolder
from torchtd.store.summary import divergences, table

_LARGEST_MAZE_DRAWN = 2500


def closing_text(folder: RunFolder) -> str:
    config, summary = folder.read_config(), folder.read_summary()
    assert config and summary
    names = " ".join(f"{group}={title(config, group)}" for group in ("algo", "env", "net"))
    unit = summary["unit"]
    parts = [f"{names}, {config[unit]:,} {unit}, {summary['engine']}", table(summary)]
    parts += divergences(summary)
    first = grid(config)[0]
    mdp = environment(first) if first.algo.control else None
    if isinstance(mdp, MazeMDP) and mdp.num_states <= _LARGEST_MAZE_DRAWN:
        q = load(folder.path)(torch.arange(mdp.num_states)[:, None]).numpy(force=True)
        parts += ["", "The first run's greedy policy:", mdp.maze.draw(q), ""]
    parts.append(f"See the curves with: tensorboard --logdir {shlex.quote(str(folder.path))}")
    return "\n".join(parts)
