"""Fills in the keys that a config leaves at `auto`."""

import math
from typing import Any

import torch
import yaml

from torchtd.engine.runs import available_cores
from torchtd.engine.streams import MAX_COUNTER
from torchtd.errors import InputError
from torchtd.experiment.command_line import CONF
from torchtd.experiment.keys import AUTO, checked
from torchtd.experiment.problems import make_problem, registered_time_limit
from torchtd.experiment.representation import Representation
from torchtd.experiment.settings import Config, Setting, envelope, grid
from torchtd.experiment.suitability import check_suitable

COMPILE_FROM_STEPS = 5000
COMPILE_FROM_RUN_STEPS = 5_000_000
GPU_FROM_RUNS_PER_WORKER = 64
_SCHEDULES = {
    "optim.lr": "optim.decay_steps",
    "algo.epsilon": "algo.explore_steps",
    "algo.temperature": "algo.explore_steps",
}
_KEPT_FROM_THE_START = ("engine", "device", "eval_every")


def resolve(config: Config, stored: Config | None = None) -> Config:
    """A checked config with no `auto` left; `chosen` lists the keys that had it.

    A run that is resumed keeps its `stored` choices, whatever the defaults are now.
    """
    config = checked(config)
    if config["episodes"] is not None:
        if config["steps"] not in (AUTO, None):
            raise InputError("Give steps or episodes, not both.")
        config["steps"] = None
    elif config["steps"] is None:
        raise InputError("Give a budget: steps or episodes.")
    chosen = [key for key, value in config.items() if value == AUTO]
    if stored:
        kept = {*stored["chosen"], *_KEPT_FROM_THE_START} - {"workers"}
        config |= {key: stored[key] for key in chosen if key in kept}
        config["chunk_runs"] = config["chunk_runs"] or stored["chunk_runs"]

    tuned = _tuned(config)
    per_norm = tuned.pop("lr_per_norm")
    tuned |= {schedule: 0 for key, schedule in _SCHEDULES.items() if config[key] != AUTO}
    config |= checked({key: tuned[key] for key in tuned if config.get(key) == AUTO})
    if config["seed"] + config["num_seeds"] - 1 > MAX_COUNTER:
        raise InputError(f"seed + num_seeds must be at most {MAX_COUNTER + 1:,}.")
    if config["device"] == "cuda" and not torch.cuda.is_available():
        advice = "This run began on one, and needs one to go on." if stored else "Use device=cpu."
        raise InputError(f"device=cuda, but torch finds no CUDA GPU. {advice}")

    budget = config["steps"] or config["episodes"]
    settings = grid(config)
    steps = config["steps"] or config["episodes"] * tuned["steps_per_episode"]
    long = steps >= COMPILE_FROM_STEPS
    runs = len(settings) * config["num_seeds"]
    long |= steps * runs >= COMPILE_FROM_RUN_STEPS
    derived = {
        "eval_every": math.ceil(budget / tuned["points"]) if config["steps"] else 1,
        "engine": "compiled" if long else "eager",
        "workers": available_cores(),
    }
    config |= {key: value for key, value in derived.items() if config[key] == AUTO}
    if config["device"] == AUTO:
        config["device"] = "cuda" if _suits_a_gpu(config, envelope(settings), runs) else "cpu"
    if config["env.name"] == "gym" and config["env.time_limit"] == AUTO:
        config["env.time_limit"] = registered_time_limit(settings[0])
        settings = grid(config)
    if config["optim.lr"] == AUTO:
        config["optim.lr"] = _scaled_lr(per_norm, envelope(settings))
    for key in (key for key, value in config.items() if value == AUTO):
        if not (key.startswith("net.") and config["net.name"] == "custom"):
            raise InputError(f"{key} cannot be auto: give it a value.")
    return config | {"chosen": chosen}


def _suits_a_gpu(config: Config, setting: Setting, runs: int) -> bool:
    """Only where a step of all the runs takes the CPU milliseconds, far longer than a GPU needs
    to launch its kernels: many networks that learn from batches, with no Python in the loop."""
    deep = config["net.name"] in ("mlp", "conv") and setting["algo.replay"]
    native = config["engine"] == "compiled" and config["env.name"] != "gym"
    many = runs >= GPU_FROM_RUNS_PER_WORKER * config["workers"]
    return bool(deep and native and many) and torch.cuda.is_available()


def _tuned(config: Config) -> Config:
    """What the rules of conf/tuned.yaml say for this config. Later rules win."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    tuned: Config = {}
    for rule in yaml.load((CONF / "tuned.yaml").read_text("utf-8"), loader):
        now = config | {key: tuned[key] for key in tuned if config.get(key) == AUTO}
        if all(_matches(now, key, wanted) for key, wanted in rule.get("when", {}).items()):
            if "lr_per_norm" in rule["set"]:
                tuned.pop("optim.lr", None)
            tuned |= rule["set"]
    return tuned


def _matches(config: Config, key: str, wanted: Any) -> bool:
    value = config.get(f"{key}.name", config.get(key))
    return value in (wanted if isinstance(wanted, list) else [wanted])


def _scaled_lr(per_norm: float, setting: Setting) -> float:
    """A step size for linear SGD that suits the size of the features and the ratios."""
    problem = make_problem(setting)
    check_suitable(setting, problem)
    size = Representation(setting, problem).squared_norm() * problem.largest_ratio(setting)
    return float(f"{per_norm / (size or 1):.3g}")
