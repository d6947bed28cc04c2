"""Chooses the engine, the device and the threads that a config leaves at `auto`."""

import logging

from torchtd.engine import available_cores, usable_gpu
from torchtd.errors import InputError
from torchtd.experiment.keys import AUTO
from torchtd.experiment.settings import Config, Setting

log = logging.getLogger(__name__)

COMPILE_FROM_STEPS = 5000
COMPILE_FROM_RUN_STEPS = 5_000_000
GPU_FROM_RUNS_PER_WORKER = 64


def choose(config: Config, settings: list[Setting], steps: int, stored: Config | None) -> Config:
    """A run that is resumed stays compiled, and on its device if that can still be used."""
    runs = len(settings) * config["num_seeds"]
    long = steps >= COMPILE_FROM_STEPS or steps * runs >= COMPILE_FROM_RUN_STEPS
    if stored and stored["engine"] == "compiled":
        long = True
    usual = {"engine": "compiled" if long else "eager", "workers": available_cores()}
    chosen = {key: x if config[key] == AUTO else config[key] for key, x in usual.items()}
    if config["device"] == "cuda" and not (gpu := usable_gpu()):
        raise InputError(f"device=cuda, but {gpu.fault}. Use device=cpu.")
    if config["device"] != AUTO:
        return chosen
    wanted = stored["device"] == "cuda" if stored else _suits_a_gpu(config | chosen, settings, runs)
    if not wanted:
        return chosen | {"device": "cpu"}
    if gpu := usable_gpu():
        log.info("Training on the %s. Give device=cpu to keep off it.", gpu.name)
    elif gpu.name or stored:
        log.warning("Training on the CPU, as %s.", gpu.fault)
    return chosen | {"device": "cuda" if gpu else "cpu"}


def _suits_a_gpu(config: Config, settings: list[Setting], runs: int) -> bool:
    """Only where a step of all the runs takes the CPU milliseconds, far longer than a GPU needs
    to launch its kernels: many networks that learn from batches, with no Python in the loop."""
    deep = config["net.name"] in ("mlp", "conv") and any(s["algo.replay"] for s in settings)
    native = config["engine"] == "compiled" and config["env.name"] != "gym"
    return deep and native and runs >= GPU_FROM_RUNS_PER_WORKER * config["workers"]
