"""Every algorithm's compiled speed on one core, by runs and by width: `breadth.py [ALGO ...]`.

Prints a Markdown table of thousands of steps a second, summed over runs. Most of the time goes
to compiling.
"""

import multiprocessing
import sys
import time

import torch

from torchtd.config.composing import compose_training
from torchtd.config.files import options
from torchtd.config.grid import grid
from torchtd.defaults.resolving import resolve
from torchtd.engine import Engine
from torchtd.experiment.population import Population
from torchtd.experiment.process import tune_process
from torchtd.resources import available_cores

SECONDS = 0.3
DEEP = ("dqn", "qc", "qrc", "qrc_lambda")


def problems(algo):
    """A narrow and a wide problem that suit the algorithm."""
    config = compose_training([f"algo={algo}"])
    if algo in DEEP:
        task = "env=cartpole eval.episodes=0" + " algo.replay=500" * (algo != "qrc_lambda")
        return f"{task} net.hidden=[16]", f"{task} net.hidden=[256,256]"
    if config["algo.differential"]:
        return "env=access_control", "env=random_mdp env.states=500 env.num_features=200"
    if config["algo.target"] != "state":
        return "env=maze", "env=acrobot eval.episodes=0"
    if algo.startswith("nonlinear"):
        return "env=random_walk net=mlp net.hidden=[8]", "env=boyan net=mlp net.hidden=[256,256]"
    return "env=random_walk", "env=random_walk_1000 features=" + (
        "aggregation features.bins=100" if algo == "lstd" else "tabular"
    )


def rate(words):
    torch.set_num_threads(1)
    population = Population(grid(resolve(compose_training(words.split()))))
    population.start(Engine(compiled=True), None)
    if not population.runs.engine.compiled:
        return "eager"
    steps = 1
    while True:
        began = time.perf_counter()
        population.runs.advance(steps)
        if (seconds := time.perf_counter() - began) > SECONDS:
            return f"{float(f'{population.count * steps / seconds / 1e3:.2g}'):,g}"
        steps *= 3


def row(algo):
    narrow, wide = problems(algo)
    cells = [(narrow, 1), (narrow, 100), (wide, 100)]
    rates = [rate(f"algo={algo} {words} num_seeds={runs} device=cpu") for words, runs in cells]
    return f"| `{algo}` | {' | '.join(rates)} |"


if __name__ == "__main__":
    print("| `algo` | 1 run | 100 | 100, wide |\n|---|---|---|---|")
    context = multiprocessing.get_context("spawn")
    with context.Pool(available_cores(), tune_process, maxtasksperchild=4) as pool:
        for line in pool.imap(row, sys.argv[1:] or options("algo")):
            print(line, flush=True)
