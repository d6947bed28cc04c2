"""Chooses the engine, the device and the threads that a config leaves at `auto`."""

import logging

from torchtd.building.problems import environment
from torchtd.building.representation import network_kind
from torchtd.config.flat import Config
from torchtd.config.schema import Setting
from torchtd.engine import usable_gpu
from torchtd.envs.task import Task
from torchtd.errors import InputError
from torchtd.exact import MDP
from torchtd.keys import AUTO
from torchtd.resources import available_cores

log = logging.getLogger(__name__)

COMPILE_FROM_STEPS = 5000
COMPILE_FROM_RUN_STEPS = 5_000_000
GPU_FROM_RUNS_PER_WORKER = 64


def choose(settings: list[Setting], steps: int, stored: Config | None) -> Config:
    """The values of `engine` and `workers`, and of `device` if that is `auto`.

    A resumed run that was compiled stays compiled, and stays on its device if that can still be
    used.
    """
    config, runs = settings[0].config, len(settings) * settings[0].num_seeds
    first = settings[0]
    updates = steps / first.num_envs
    if first.algo.rollout:
        updates += steps * first.algo.epochs / max(first.batch_rows, 1)
    long = updates >= COMPILE_FROM_STEPS or steps * runs >= COMPILE_FROM_RUN_STEPS
    if stored and stored["engine"] == "compiled":
        long = True
    usual = {"engine": "compiled" if long else "eager", "workers": available_cores()}
    filled = {key: x if config[key] == AUTO else config[key] for key, x in usual.items()}
    if config["device"] == "cuda" and not (gpu := usable_gpu()):
        raise InputError(f"device=cuda, but {gpu.fault}. Use device=cpu.")
    if config["device"] != AUTO:
        return filled
    wanted = stored["device"] == "cuda" if stored else _suits_a_gpu(settings, filled, runs)
    if not wanted:
        return filled | {"device": "cpu"}
    if gpu := usable_gpu():
        log.info("Training on the %s. Give device=cpu to keep off it.", gpu.name)
    elif gpu.name or stored:
        log.warning("Training on the CPU, as %s.", gpu.fault)
    return filled | {"device": "cuda" if gpu else "cpu"}


def _suits_a_gpu(settings: list[Setting], filled: Config, runs: int) -> bool:
    """Whether a GPU is likely to be faster than the CPU.

    It is so only if a step of all the runs takes the CPU milliseconds, far longer than a GPU needs
    to launch its kernels. That means many networks that learn from batches, with no Python in the
    loop.
    """
    first = settings[0]
    deep = network_kind(first) in ("mlp", "conv") and any(
        s.algo.replay or s.algo.rollout for s in settings
    )
    native = filled["engine"] == "compiled" and isinstance(environment(first), MDP | Task)
    return deep and native and runs >= GPU_FROM_RUNS_PER_WORKER * filled["workers"]
