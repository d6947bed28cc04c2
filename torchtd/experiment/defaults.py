"""Fills in the keys that a config leaves at `auto`."""

import math
from functools import cache
from typing import Any

from torchtd.engine.streams import MAX_COUNTER
from torchtd.envs.catalog import TASKS
from torchtd.errors import InputError
from torchtd.experiment import machine
from torchtd.experiment.config_files import document, option_keys
from torchtd.experiment.keys import AUTO, KEYS, checked, makes_grid
from torchtd.experiment.methods import has_hidden_layer
from torchtd.experiment.problems import gym_source, make_problem
from torchtd.experiment.representation import Representation
from torchtd.experiment.settings import Config, Setting, batches, grid
from torchtd.experiment.step_sizes import StepSizes
from torchtd.experiment.suitability import check_suitable
from torchtd.nets.deep import looks_channels_first

_LARGEST_TABLE = 2**14
_STEP_SIZES = ("optim.lr", "algo.aux_lr_ratio")
_SCHEDULES = {
    "optim.lr": "optim.decay_steps",
    "algo.epsilon": "algo.explore_steps",
    "algo.temperature": "algo.explore_steps",
}
_CHOSEN_AFRESH = ("out", "workers", "engine", "device", "checkpoint_seconds", "given")
_KEPT_FROM_THE_START = ("eval_every", "chunk_runs")


def resolve(config: Config, stored: Config | None = None) -> Config:
    """A checked config with a value for every key.

    A key whose default differs between the settings of a grid stays `auto`, and `per_setting`
    lists its values. A run that is resumed keeps its `stored` defaults, whatever they are now.
    """
    config = checked(config)
    config["given"] = [key for key in config.get("given") or () if config.get(key) != AUTO]
    if config["episodes"] is not None:
        if config["steps"] not in (AUTO, None):
            raise InputError("Give steps or episodes, not both.")
        config["steps"] = None
    elif config["steps"] is None:
        raise InputError("Give a budget: steps or episodes.")
    if config["seed"] + config["num_seeds"] - 1 > MAX_COUNTER:
        raise InputError(f"seed + num_seeds must be at most {MAX_COUNTER + 1:,}.")
    config = _with_table_or_network(config, stored)
    if stored:
        config = _with_stored_defaults(config, stored)
    if config["env.name"] == "gym" and config["env.time_limit"] == AUTO:
        config["env.time_limit"] = gym_source(config).registered_limit

    settings = grid(config)
    tuned = [_tuned(setting) for setting in settings]
    open_keys = [key for key in tuned[0] if key in config and settings[0][key] == AUTO]
    plain = [key for key in open_keys if key not in _STEP_SIZES]
    config = _with_defaults(config, [{key: own[key] for key in plain} for own in tuned])
    config = _with_defaults(config, _from_the_features(config, tuned))

    if config["eval_every"] == AUTO:
        config["eval_every"] = math.ceil((config["steps"] or 1) / tuned[0]["points"])
    steps = config["steps"] or config["episodes"] * tuned[0]["steps_per_episode"]
    settings = grid(config)
    config |= machine.choose(config, settings, steps, stored)
    for key in (key for key, value in (config | settings[0].varying).items() if value == AUTO):
        if not (key.startswith("net.") and config["net.name"] == "custom"):
            raise InputError(f"{key} cannot be auto: give it a value.")
    return config


def _with_stored_defaults(config: Config, stored: Config) -> Config:
    """The stored value of each key that the user gave neither then nor now."""
    given = {*config["given"], *stored["given"], *_CHOSEN_AFRESH}
    given -= {key for key in _KEPT_FROM_THE_START if config[key] in (AUTO, None)}
    kept = {key: value for key, value in stored.items() if key not in given}
    if config["episodes"]:
        kept.pop("steps", None)
    config = config | kept
    if any(makes_grid(key, x) and x != config.get(key) for key, x in stored.items()) or any(
        makes_grid(key, x) and x != stored.get(key) for key, x in config.items()
    ):  # Another grid, which will be refused.
        return {key: value for key, value in config.items() if key != "per_setting"}
    per_setting = [
        {key: value for key, value in own.items() if config[key] == AUTO}
        for own in config.pop("per_setting", ())
    ]
    return config | ({"per_setting": per_setting} if any(per_setting) else {})


def _with_defaults(config: Config, defaults: list[Config]) -> Config:
    """The config with each setting's `defaults`."""
    shared = {key: x for key, x in defaults[0].items() if all(own[key] == x for own in defaults)}
    if len(shared) == len(defaults[0]):
        return config | shared
    so_far: list[Config] = config.get("per_setting") or [{}] * len(defaults)
    each = zip(so_far, defaults, strict=True)
    rest = [earlier | {k: x for k, x in own.items() if k not in shared} for earlier, own in each]
    return config | shared | {"per_setting": rest}


def _with_table_or_network(config: Config, stored: Config | None) -> Config:
    """Settles `net=auto` and `optim=auto`. Giving a key of one option asks for that option."""
    if AUTO not in (config["net.name"], config["optim.name"]):
        return config
    table = config["env.name"] not in TASKS
    if config["env.name"] == "gym":
        sizes = gym_source(config).adapter.spaces.sizes
        table = sizes is not None and math.prod(sizes) <= _LARGEST_TABLE
    table &= config["features.name"] in (AUTO, "own", "tabular")
    table &= config["algo.normalize"] is not True
    suits = table
    for group, simple, general in (("net", "linear", "mlp"), ("optim", "sgd", "adam")):
        if config[f"{group}.name"] == AUTO:
            name, given = f"{group}.name", config["given"]
            keys = {x: option_keys(group, x).keys() - {name} for x in (simple, general)}
            asked = [option for option in keys if keys[option] & {*given}]
            if len(asked) > 1:
                raise InputError(f"Keys of both {group}={simple} and {group}={general} are given.")
            table = asked == [simple] if asked else stored[name] == simple if stored else table
            chosen, other = (simple, general) if table else (general, simple)
            config = {k: x for k, x in config.items() if k not in keys[other]} | {name: chosen}
        table = suits and config["net.name"] == "linear"
    return config


def _tuned(setting: Setting) -> Config:
    """What conf/tuned.yaml says for a setting. Settings that it cannot tell apart share it."""
    tested = [(key, setting.get(key)) for key in _tested_keys() if key in setting.config]
    constant = [_SCHEDULES[key] for key in _SCHEDULES if setting[key] != AUTO]
    return _apply_rules(tuple(tested), tuple(constant))


@cache
def _tested_keys() -> list[str]:
    names = {key for rule in document("tuned") for key in rule.get("when", ())}
    return sorted(names | {f"{name}.name" for name in names})


@cache
def _apply_rules(tested: tuple[tuple[str, Any], ...], constant: tuple[str, ...]) -> Config:
    config, tuned = dict(tested), dict[str, Any]()
    for rule in document("tuned"):
        now = config | {key: tuned[key] for key in tuned if config.get(key) == AUTO}
        if all(_matches(now, key, wanted) for key, wanted in rule.get("when", {}).items()):
            if "lr_per_norm" in rule["set"]:
                tuned.pop("optim.lr", None)
            tuned |= rule["set"]
    tuned |= dict.fromkeys(constant, 0)
    return tuned | checked({key: value for key, value in tuned.items() if key in KEYS})


def _matches(config: Config, key: str, wanted: Any) -> bool:
    value = config.get(f"{key}.name", config.get(key))
    return value in (wanted if isinstance(wanted, list) else [wanted])


def _from_the_features(config: Config, tuned: list[Config]) -> list[Config]:
    """Each setting's defaults that follow from its problem, features and network."""
    settings = grid(config)
    found: list[Config] = [{} for _ in settings]
    keys = (*_STEP_SIZES, "algo.aux", "net.channels_first")
    wanted = [key for key in keys if settings[0].get(key) == AUTO]
    if config["net.name"] == "custom":  # Its keys are its own.
        wanted = [key for key in wanted if not key.startswith("net.")]
    for batch in batches(settings) if wanted else ():
        first = settings[batch[0]]
        problem = make_problem(first)
        check_suitable(first, problem)
        representation = Representation(first, problem)
        shared: Config = {}
        if "net.channels_first" in wanted:
            shared["net.channels_first"] = looks_channels_first(representation.encoder.shape)
        if "algo.aux" in wanted:
            shared["algo.aux"] = "head" if has_hidden_layer(first, representation) else "network"
        step_sizes = StepSizes(representation)
        for i in batch:
            sizes = dict(
                zip(_STEP_SIZES, _step_sizes(settings[i], tuned[i], step_sizes), strict=True)
            )
            found[i] = shared | {key: x for key, x in sizes.items() if key in wanted}
    return found


def _step_sizes(setting: Setting, tuned: Config, step_sizes: StepSizes) -> tuple[float, float]:
    lr = tuned.get("optim.lr") or step_sizes.scaled(tuned["lr_per_norm"], setting)
    ratio = tuned["algo.aux_lr_ratio"]
    if setting["optim.name"] != "sgd":
        return lr, ratio
    lr = min(lr, step_sizes.largest(setting))
    return (
        step_sizes.settling(setting, lr, ratio)
        if setting["algo.aux_lr_ratio"] == AUTO
        else (lr, ratio)
    )
