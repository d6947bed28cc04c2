"""Writes the run folders that pin a release: `python make.py FOLDER`, with that release installed.

FOLDER gets each stored run, the commands in `commands.json`, and in `NAME.npz` the metrics and
weights that the release itself reaches when it extends that run.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from torchtd import train
from torchtd.errors import Interrupted
from torchtd.experiment.population import Population

sys.path.insert(0, str(Path(__file__).parents[1]))

SHARED = "dtype=float64 num_seeds=2 eval.episodes=1 eval.max_steps=20"
STEPS = ("steps=23 eval_every=10", "steps=50 eval_every=10")
REPLAY = "net.hidden=[4] algo.replay=30 algo.batch_size=4 algo.learning_starts=6"
RUNS = {
    "table": "algo=q_learning env=cliff_walking",
    "traces": "algo=tdrc env=collision algo.lam=0.9 algo.emphasis=true optim=adam "
    "algo.average=true",
    "network": "algo=tdc env=boyan net=mlp net.hidden=[4]",
    "custom_network": "algo=tdrc env=boyan net=custom net._target_=networks.Frozen",
    "replay": f"algo=dqn env=cartpole {REPLAY} algo.target_every=8",
    "deep_mountain_car": f"algo=qrc env=mountain_car {REPLAY}",
    "gymnasium": f"algo=dqn env=gym env.id=CartPole-v1 {REPLAY}",
    "gymnasium_discrete": "algo=sarsa env=gym env.id=FrozenLake-v1 num_seeds=1",
    "gymnasium_masks": "algo=q_learning env=gym env.id=Taxi-v4 net.hidden=[2] num_seeds=1",
    "normalized": "algo=qrc env=cartpole algo.normalize=true algo.n=1 " + REPLAY,
    "grid": "algo=tdc env=baird algo.lam=[0,0.5] optim.momentum=[0,0.5] chunk_runs=3",
    "compiled": "algo=tdc env=baird engine=compiled",
    "average_reward": "algo=differential_sarsa env=access_control algo.n=2",
    "least_squares": "algo=lstd env=file env.file=corridor.yaml",
    "usage": "algo=wis_gtd env=random_walk algo.lam=0.5",
    "monte_carlo": "algo=mc env=boyan",
    "episodes": "algo=mc_weighted env=random_walk",
    "unfinished": "algo=sarsa env=maze algo.lam=0.5",
    "unfinished_extension": "algo=td env=random_walk",
}


def run(words, out, stop_at=None):
    advance = Population.advance

    def interrupting(self, point, most):
        if self.steps == stop_at:
            signal.raise_signal(signal.SIGINT)
        return advance(self, point, most)

    with patch.object(Population, "advance", interrupting), suppress(Interrupted):
        train.main([*words.split(), f"out={out}"])


def main(folder):
    folder.mkdir()
    shutil.copy(Path(__file__).parents[2] / "examples/corridor.yaml", folder)
    os.chdir(folder)
    commands = {}
    for name, words in RUNS.items():
        budgets = ("episodes=3", "episodes=7") if name == "episodes" else STEPS
        short, long = (f"{SHARED} {words} {budget}" for budget in budgets)
        if name != "unfinished":
            run(short, name)
        if name.startswith("unfinished"):
            run(long, name, stop_at=30)
        Path(name, ".lock").unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            extended = shutil.copytree(name, Path(scratch, name))
            run(long, extended)
            reached = dict(np.load(extended / "metrics.npz"))
            for i, weights in enumerate(torch.load(extended / "weights.pt")["settings"]):
                reached |= {f"weights/{i}/{key}": w.numpy() for key, w in weights.items()}
            np.savez_compressed(f"{name}.npz", **reached)
        commands[name] = {"stored": short, "extended": long}
    Path("commands.json").write_text(json.dumps(commands, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
