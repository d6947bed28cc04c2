"""Fills in the keys that a config leaves at `auto`."""

import math
from contextlib import suppress

from torchtd.building import choices
from torchtd.building.problems import BUILT, environment, make_problem, spaces_of
from torchtd.building.representation import Representation, is_deep
from torchtd.building.rules import Rule, takes_indices
from torchtd.building.suitability import check_suitable
from torchtd.config.files import GROUPS, option_keys, target_of, with_new_keys
from torchtd.config.flat import Config
from torchtd.config.grid import batches, grid
from torchtd.config.schema import Setting, trainer_keys
from torchtd.defaults import machine
from torchtd.defaults.checking import (
    checked,
    known_keys,
    with_part_defaults,
    with_stored_strays,
    with_targets,
    without_strays,
)
from torchtd.defaults.step_sizes import StepSizes
from torchtd.defaults.tuned import tuned_for
from torchtd.envs.task import Task
from torchtd.errors import InputError
from torchtd.keys import AUTO, MAX_COUNT
from torchtd.naming import code_of
from torchtd.nets.deep import looks_channels_first
from torchtd.store.sameness import MAY_DIFFER

_LARGEST_TABLE = 2**14
_DIAGNOSES, _STEPS_BETWEEN_DIAGNOSES, _DIAGNOSED_RUNS = 10, 500, 256
_LONG_DEEP_RUN = 500_000
"""From this many steps on, a run with a network can afford twice as many diagnoses."""
_PICTURES_FROM_STEPS = 2000
_OF_THE_FEATURES = (
    "optim.lr",
    "algo.aux_lr_ratio",
    "algo.aux",
    "features.sparse",
    "net.channels_first",
)
"""The keys whose defaults can be found only once the features are built."""
_KEPT_FROM_THE_START = ("eval_every", "chunk_runs", "diagnostics.every", "diagnostics.seeds")


def resolve(config: Config, stored: Config | None = None) -> Config:
    """A checked config with a value for every key.

    A key whose default differs between the settings of a grid stays `auto`, and `per_setting`
    lists its values. A run that is resumed keeps its `stored` defaults, whatever they are now.
    """
    BUILT.clear()
    spare, given = config.get("spare", ()), config.get("given") or ()
    config = {key: value for key, value in config.items() if key != "spare"}
    config = checked(with_targets(config | {"given": [x for x in given if config.get(x) != AUTO]}))
    config = without_strays(_with_own_network(_with_budget(config)), spare, stored or {})
    config = _with_table_allowed(with_part_defaults(config, "env", {}))
    config = _with_table_or_network(config, stored)
    config = checked(with_new_keys(config))
    if stored:
        config = _with_stored_defaults(config, stored)
    if config["features.name"] == AUTO:
        config["features.name"] = tuned_for(grid(config)[:1])[0]["features.name"]
        config = checked(config) | ({"listed": config["listed"]} if stored else {})
    config = without_strays(config, spare, stored or {})

    tuned = tuned_for(grid(config))
    open_keys = [x for x in tuned[0] if config.get(x) == AUTO and x not in _OF_THE_FEATURES]
    open_keys = [x for x in open_keys if x not in config.get("per_setting", [{}])[0]]
    if config["net.name"] == "custom":  # Its keys are its own.
        open_keys = [key for key in open_keys if not key.startswith("net.")]
    config = _with_defaults(config, [{key: own[key] for key in open_keys} for own in tuned])
    for group in ("algo", "features", "optim"):
        config = with_part_defaults(config, group, tuned[0])
    config = _with_batched(config, stored)
    config = _with_defaults(config, _from_the_features(config, tuned))
    config = _with_batched(config, stored)

    if config["eval.max_steps"] is None and "eval.max_steps" not in config["given"]:
        config["eval.max_steps"] = tuned[0].get("eval.max_steps")
    if config["eval_every"] == AUTO:
        config["eval_every"] = math.ceil((config["steps"] or 1) / tuned[0]["points"])
    steps = config["steps"] or config["episodes"] * tuned[0]["steps_per_episode"]
    config |= _diagnostics(config, steps)
    settings = grid(config)
    config |= machine.choose(settings, steps, stored)
    for key in trainer_keys():
        if (config | settings[0].varying)[key] == AUTO:
            raise InputError(f"{key} cannot be auto: give it a value.")
    return with_stored_strays(config, stored) if stored else config


def _diagnostics(config: Config, steps: int) -> Config:
    """Defaults for the diagnostics, which make them rare enough to take a small share of
    the time."""
    every, budget = config["diagnostics.every"], config["steps"] or config["episodes"]
    if every != AUTO and every % config["eval_every"]:
        raise InputError(
            f"diagnostics.every must be a multiple of eval_every, {config['eval_every']}."
        )
    fewest = _STEPS_BETWEEN_DIAGNOSES * grid(config)[0].num_envs * budget / steps
    count = _DIAGNOSES * (2 if steps >= _LONG_DEEP_RUN and is_deep(grid(config)[0]) else 1)
    points = max(budget / count, fewest) / config["eval_every"]
    usual = {
        "diagnostics.every": config["eval_every"] * math.ceil(points),
        "diagnostics.seeds": max(_DIAGNOSED_RUNS // len(grid(config)), 1),
        "diagnostics.pictures": steps >= _PICTURES_FROM_STEPS,
    }
    return {key: x for key, x in usual.items() if config[key] == AUTO}


def keys_taken(configs: list[Config]) -> list[str]:
    """The keys that at least one of several jobs takes. The other jobs may ignore them."""
    taken: Config = {}
    for config in configs:
        with suppress(InputError):  # The job itself will raise it.
            taken |= resolve(config | {"spare": config["given"]})
    return list(taken)


def _with_budget(config: Config) -> Config:
    if config["episodes"] is not None and config["steps"] not in (AUTO, None):
        raise InputError("Give steps or episodes, not both.")
    if config["episodes"] is None and config["steps"] is None:
        raise InputError("Give a budget: steps or episodes.")
    if config["seed"] + config["num_seeds"] - 1 > MAX_COUNT:
        raise InputError(f"seed + num_seeds must be at most {MAX_COUNT + 1:,}.")
    return config | ({"steps": None} if config["episodes"] else {})


def _with_stored_defaults(config: Config, stored: Config) -> Config:
    """The config, with the stored value of each key that the user gave neither then nor now."""
    given = {*config["given"], *stored["given"], *MAY_DIFFER}
    given -= {key for key in _KEPT_FROM_THE_START if config[key] in (AUTO, None)}
    if any(config[f"{group}.name"] not in (AUTO, stored[f"{group}.name"]) for group in GROUPS):
        return config  # Another run, which will be refused.
    kept = {key: value for key, value in stored.items() if key not in (*given, "listed")}
    if config["episodes"]:
        kept.pop("steps", None)
    config = config | kept
    if any(config.get(key) != stored.get(key) for key in (*config["listed"], *stored["listed"])):
        # Another grid, which will be refused too.
        return {key: x for key, x in config.items() if key != "per_setting"}
    per_setting = [
        {key: value for key, value in own.items() if config[key] == AUTO}
        for own in config.pop("per_setting", ())
    ]
    return (
        config
        | {"listed": stored["listed"]}
        | ({"per_setting": per_setting} if any(per_setting) else {})
    )


def _with_defaults(config: Config, defaults: list[Config]) -> Config:
    """The config with `defaults`, which has an entry for each setting.

    A value that all the settings share becomes the key's own. The others go under `per_setting`.
    """
    shared = {key: x for key, x in defaults[0].items() if all(own[key] == x for own in defaults)}
    if len(shared) == len(defaults[0]):
        return config | shared
    so_far: list[Config] = config.get("per_setting") or [{}] * len(defaults)
    each = zip(so_far, defaults, strict=True)
    rest = [earlier | {k: x for k, x in own.items() if k not in shared} for earlier, own in each]
    return config | shared | {"per_setting": rest}


def _with_batched(config: Config, stored: Config | None) -> Config:
    """The config, with the keys that may differ within a batch listed under `batched`.

    A resumed run keeps its stored list, since its checkpoints are laid out by batch.
    """
    first, keys = grid(config)[0], known_keys(config)
    batched = [key for key in first.varying if key in keys and keys[key].batched]
    if not isinstance(environment(first), Task):  # An MDP is a table, built once.
        batched = [key for key in batched if not key.startswith("env.")]
    return config | {"batched": stored["batched"] if stored else batched}


def _with_own_network(config: Config) -> Config:
    """A task's `network` replaces the `mlp` that an algorithm or `net=auto` would give it."""
    maker = _environment_maker(config)
    own = maker.network if isinstance(maker, type) and issubclass(maker, Task) else "mlp"
    if own == "mlp" or config["net.name"] not in (AUTO, "mlp") or "net.name" in config["given"]:
        return config
    return _with_network(config, own)


def _with_table_allowed(config: Config) -> Config:
    """An algorithm's `mlp` becomes `net=auto`, if the environment would rather offer a table."""
    offers = getattr(_environment_maker(config), "offers_a_table", None)
    open_choice = config["net.name"] == "mlp" and "net.name" not in config["given"]
    return _with_network(config, AUTO) if open_choice and offers and offers(config) else config


def _environment_maker(config: Config) -> object:
    return code_of(choices.part("env", target_of(config, "env"), config["env.name"]).maker)


def _with_network(config: Config, name: str) -> Config:
    kept = {k: x for k, x in config.items() if not k.startswith("net.") or k in config["given"]}
    return kept | {"net.name": name}


def _with_table_or_network(config: Config, stored: Config | None) -> Config:
    """Settles `net=auto` and `optim=auto`. Giving a key of one option asks for that option."""
    if AUTO not in (config["net.name"], config["optim.name"]):
        return config
    sizes = spaces_of(environment(grid(config)[0])).sizes
    few_states = sizes is not None and math.prod(sizes) <= _LARGEST_TABLE
    plain = (
        config["features.name"] in (AUTO, "own", "tabular") and config["algo.normalize"] is not True
    )
    for group, simple, general in (("net", "linear", "mlp"), ("optim", "sgd", "adam")):
        if config[name := f"{group}.name"] != AUTO:
            continue
        keys = [{f"{group}.{k}" for k in _keys_of(group, x)} for x in (simple, general)]
        asked = [bool((own - other) & {*config["given"]}) for own, other in (keys, keys[::-1])]
        if all(asked):
            raise InputError(f"Keys of both {group}={simple} and {group}={general} are given.")
        table = few_states and plain and (group == "net" or config["net.name"] == "linear")
        is_simple = asked[0] if any(asked) else stored[name] == simple if stored else table
        config = config | {name: simple if is_simple else general}
    return config


def _keys_of(group: str, option: str) -> list[str]:
    return [*choices.part(group, option_keys(group, option)[f"{group}._target_"], option).keys]


def _from_the_features(config: Config, tuned: list[Config]) -> list[Config]:
    """Each setting's defaults that follow from its problem, features and network."""
    settings = grid(config)
    found: list[Config] = [{} for _ in settings]
    wanted = [x for x in _OF_THE_FEATURES if x in config and settings[0][x] == AUTO]
    if config["net.name"] == "custom":  # Its keys are its own.
        wanted = [key for key in wanted if not key.startswith("net.")]
    for batch in batches(settings) if wanted else ():
        first = settings[batch[0]]
        rule, shared = _rule_and_its_defaults(first, tuned[batch[0]])
        step_sizes = StepSizes(rule)
        for i in batch:
            own = shared | (
                step_sizes.of(settings[i], tuned[i])
                if {"optim.lr", "algo.aux_lr_ratio"} & {*wanted}
                else {}
            )
            found[i] = {key: own[key] for key in wanted}
    return found


def _rule_and_its_defaults(setting: Setting, tuned: Config) -> tuple[Rule, Config]:
    found: Config = {}
    if setting["features.sparse"] == AUTO:
        found["features.sparse"] = takes_indices(setting)
    representation = Representation(setting.with_values(found), make_problem(setting))
    if setting.net.name != "custom" and setting.net.options.get("channels_first") == AUTO:
        found["net.channels_first"] = looks_channels_first(representation.encoder.shape)
    if setting["algo.aux"] == AUTO and "algo.aux" in tuned:
        found["algo.aux"] = tuned["algo.aux"]
    setting = representation.setting = setting.with_values(found)
    rule = Rule(representation)
    check_suitable(setting, rule)
    return rule, {"algo.aux": "head" if rule.has_hidden_layer else "network"} | found
