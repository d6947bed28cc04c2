"""The defaults that conf/tuned.yaml and a setting's own parts give it.

Both are lists of *entries*. An entry has values to `set`, and may have a condition, `when`. A later
entry overrides an earlier one.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from torchtd.building import choices
from torchtd.building.optimizers import optimizer_kind
from torchtd.building.problems import environment, spaces_of
from torchtd.building.representation import is_deep, network_kind
from torchtd.config.files import document
from torchtd.config.flat import Config
from torchtd.config.schema import Setting, trainer_keys
from torchtd.envs.task import Task
from torchtd.errors import unknown
from torchtd.exact import MDP
from torchtd.keys import AUTO, Defaults

_SCHEDULES = {
    "optim.lr": "optim.decay_steps",
    "algo.epsilon": "algo.explore_steps",
    "algo.temperature": "algo.explore_steps",
}


def tuned_for(settings: list[Setting]) -> list[Config]:
    """Each setting's tuned defaults. Settings that no entry tells apart share one dictionary."""
    first = settings[0]
    of_problem = [key for key in first.varying if key.startswith("env.")]
    problems: dict[str, tuple[Config, Defaults, list[str]]] = {}
    known: dict[tuple[Any, ...], Config] = {}
    found = []
    for setting in settings:
        problem = repr([setting[key] for key in of_problem])
        if problem not in problems:
            entries = _entries(setting)
            tested = {key for entry in entries for key in entry.get("when", ())} | {"algo.replay"}
            problems[problem] = _facts(setting), entries, [x for x in first.varying if x in tested]
        facts, entries, varying = problems[problem]
        if (key := (problem, *(setting[name] for name in varying))) not in known:
            replayed = bool(setting.algo.replay) and not facts["rollouts"]
            now = setting.config | setting.varying | facts | {"replayed": replayed}
            known[key] = _applied(entries, now)
        found.append(known[key])
    return found


def _entries(setting: Setting) -> Defaults:
    """The entries for this setting, in order.

    Those of the features come last, since the earlier ones choose the features.
    """
    built = environment(setting)
    own = {"env.gamma": built.gamma, "env.time_limit": getattr(built, "time_limit", None)}
    if (
        "gamma" in (parameters := choices.part_of("env", setting.env).parameters)
        and parameters["gamma"].default is None
    ):
        own["env.gamma"] = None
    of_rule = getattr(choices.part_of("algo", setting.algo).maker, "defaults", ())
    entries = [{"set": own}, *document("tuned"), *of_rule, *built.defaults]
    if setting.features.name != AUTO:
        entries += getattr(choices.part_of("features", setting.features).maker, "defaults", ())
    return entries


def _facts(setting: Setting) -> Config:
    """What an entry's `when` can test, besides the config's keys."""
    built = environment(setting)
    spaces = spaces_of(built)
    return {
        "control": setting.algo.control,
        "rollouts": bool(setting.algo.rollout),
        "finite": isinstance(built, MDP),
        "task": isinstance(built, Task) and not spaces.sizes,
        "discrete": bool(spaces.sizes),
        "coordinates": spaces.low.size,
        "theory": choices.part_of("algo", setting.algo).maker.theory,  # type: ignore[attr-defined]
        "net": network_kind(setting),
        "deep": is_deep(setting),
        "optim": optimizer_kind(setting),
    }


def _applied(entries: Iterable[Mapping[str, Any]], config: Config) -> Config:
    tuned: Config = {}
    for entry in entries:
        now = config | {key: x for key, x in tuned.items() if config.get(key) == AUTO}
        if all(_matches(now, key, wanted) for key, wanted in entry.get("when", {}).items()):
            if "lr_per_norm" in entry["set"]:
                tuned.pop("optim.lr", None)
            tuned |= entry["set"]
    tuned |= {schedule: 0 for key, schedule in _SCHEDULES.items() if config[key] != AUTO}
    keys = trainer_keys()
    return {key: keys[key].checked(key, x) if key in keys else x for key, x in tuned.items()}


def _matches(config: Config, key: str, wanted: Any) -> bool:
    if key not in config:
        raise unknown("key in the `when` of a part's defaults:", key, config)
    return config[key] in (wanted if isinstance(wanted, list) else [wanted])
