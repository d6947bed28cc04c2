"""What a finished command prints."""

import shlex

import torch

from torchtd.experiment.folder import RunFolder
from torchtd.experiment.summary import table
from torchtd.experiment.trained import load

_LARGEST_MAZE_DRAWN = 2500


def closing_text(folder: RunFolder) -> str:
    config, summary = folder.read_config(), folder.read_summary()
    assert config and summary
    names = " ".join(f"{group}={config[f'{group}.name']}" for group in ("algo", "env", "net"))
    unit = summary["unit"]
    parts = [f"{names}, {config[unit]:,} {unit}, {summary['engine']}", table(summary)]
    if config["env.name"] == "maze" and config["algo.target"] != "state":
        agent = load(folder.path)
        assert agent.problem.maze
        if (states := len(agent.problem.maze.states())) <= _LARGEST_MAZE_DRAWN:
            q = agent(torch.arange(states)[:, None]).numpy(force=True)
            parts += ["", "The first run's greedy policy:", agent.problem.maze.draw(q), ""]
    parts.append(f"See the curves with: tensorboard --logdir {shlex.quote(str(folder.path))}")
    return "\n".join(parts)
