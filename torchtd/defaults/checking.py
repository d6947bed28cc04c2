"""Checks each key of a config against its declaration, by the trainer or by a part.

A *stray* is a key in a group that neither the trainer nor the group's part takes.
"""

import logging
from collections.abc import Collection, Iterable
from dataclasses import replace

from torchtd.building import choices
from torchtd.config.files import GROUPS, option_keys, target_of
from torchtd.config.flat import Config, flatten, is_plain, nest
from torchtd.config.schema import trainer_keys
from torchtd.errors import InputError, unknown
from torchtd.keys import AUTO, REQUIRED, Key
from torchtd.parts import Part

log = logging.getLogger(__name__)

_NOTES = ("given", "listed", "batched", "per_setting", "spare")
"""The entries of a config that are not keys, but notes about its keys."""


def checked(config: Config) -> Config:
    """The config with each value in its proper type, and with its grid's keys under `listed`.

    A key that its group's part does not take is left as it is. See `without_strays`.
    """
    keys, result = known_keys(config), {}
    for name, value in flatten(nest(config)).items():
        group = name.rpartition(".")[0]
        if name not in keys and name not in _NOTES and group not in GROUPS:
            raise unknown("key", name, (x for x in keys if x.rpartition(".")[0] == group))
        result[name] = keys[name].checked(name, value) if name in keys else value
    # The order of `listed` is that of the grid's axes. A rule's own keys always take the place of
    # algo.aux_lr_ratio in it, whatever order they were given in.
    place = {name: i for i, name in enumerate(result)}
    of_rule = [x for x in keys if x.startswith("algo.") and x not in trainer_keys()]
    place |= dict.fromkeys(of_rule, place["algo.aux_lr_ratio"])
    listed = [name for name, key in keys.items() if key.makes_grid(result.get(name))]
    return result | {"listed": sorted(listed, key=place.__getitem__)}


def known_keys(config: Config) -> dict[str, Key]:
    """The trainer's keys, and those of the part of each group that is no longer `auto`."""
    keys = dict(trainer_keys())
    for group in GROUPS:
        if part := _part(config, group):
            keys |= {f"{group}.{k}": _as_taken(config, group, x) for k, x in part.keys.items()}
    return keys


def with_part_defaults(config: Config, group: str, tuned: Config) -> Config:
    """The config, with a value for each key of the group's part.

    A key that has none gets its value in `tuned`, or else the default of the part's constructor.
    """
    part, found = _part(config, group), {}
    for short, key in part.keys.items() if part and not _is_custom_net(config, group) else ():
        name = f"{group}.{short}"
        if config.get(name, AUTO) == AUTO and (name in tuned or key.default is not REQUIRED):
            default = tuned.get(name, key.default)
            default = list(default) if isinstance(default, tuple) else default
            if is_plain(default):
                found[name] = default
        elif name not in config:
            raise InputError(f"{part and part.name} needs a value for {name}.")
    return config | found


def without_strays(config: Config, spare: Collection[str], stored: Config) -> Config:
    """Refuses a key that the user gave and that no part takes. Any other such key is dropped.

    Args:
        spare: keys that were given for other jobs too, as in a multirun.
        stored: the config of the run that is being resumed, whose keys all stay.
    """
    keys, strays = known_keys(config), []
    for name in config:
        group = name.rpartition(".")[0]
        part = _part(config, group) if group in GROUPS else None
        if part and name.partition(".")[2] in part.shadowed and name in config["given"]:
            log.warning(
                "Note: %s is the trainer's key, so %s keeps its own default.", name, part.name
            )
        if not part or name in keys or name in stored or part.takes_any_key or "_target_" in name:
            continue
        if name in config["given"] and name not in spare:
            raise _not_taken(name, part, (x for x in keys if x.startswith(f"{group}.")))
        strays.append(name)
    kept = {name: value for name, value in config.items() if name not in strays}
    return kept | {"given": [name for name in config["given"] if name not in strays]}


def with_stored_strays(config: Config, stored: Config) -> Config:
    """The config, with the strays of the `stored` one, which an earlier format may have written."""
    keys = known_keys(config)
    closed = [x for x in GROUPS if (part := _part(config, x)) and not part.takes_any_key]
    strays = (x for x in stored if x.partition(".")[0] in closed and x not in (*keys, *config))
    return config | {name: stored[name] for name in strays if "_target_" not in name}


def with_targets(config: Config) -> Config:
    """The config without the `_target_` of any built-in option, which is known by its
    name alone."""
    for group in GROUPS[1:]:
        key = f"{group}._target_"
        own = option_keys(group, config[f"{group}.name"]).get(key)
        if own and (key not in config["given"] or config[key] == own):
            config = {name: value for name, value in config.items() if name != key}
    return config


def _not_taken(name: str, part: Part, known: Iterable[str]) -> InputError:
    nearest = str(unknown("key", name, known)).partition(" Choose from")[0]
    own = ", ".join(part.keys) or "none"
    return InputError(
        f"{nearest} It is neither the trainer's key nor one of {part.name}, which takes: {own}."
    )


def _part(config: Config, group: str) -> Part | None:
    name = config[f"{group}.name"]
    return None if name == AUTO else choices.part(group, target_of(config, group), name)


def _is_custom_net(config: Config, group: str) -> bool:
    return group == "net" and config["net.name"] == "custom"


def _as_taken(config: Config, group: str, key: Key) -> Key:
    """A part's key, adjusted to how its group receives values.

    A user's network receives its keys as they are, lists too, unless it annotates them. Networks
    and features are built once for a whole batch, so their keys are never tensors.
    """
    if _is_custom_net(config, group) and not key.annotated:
        return Key()
    return replace(key, batched=key.batched and group not in ("net", "features"))
