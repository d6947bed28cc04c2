"""Reads the files of conf/ as plain data, for what Hydra is too slow or too early to tell."""

from functools import cache
from typing import Any

import yaml

from torchtd.experiment.command_line import CONF
from torchtd.experiment.settings import Config, flatten

GROUPS = ("features", "optim", "net", "env", "algo")


@cache
def document(name: str) -> Any:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load((CONF / f"{name}.yaml").read_bytes(), loader)


def option_keys(group: str, option: str) -> Config:
    """What `group=option` sets; nothing, for an option that is not one of ours."""
    if not (CONF / group / f"{option}.yaml").is_file():
        return {}
    own = document(f"{group}/{option}")
    return {f"{group}.{key}": value for key, value in own.items() if key != "defaults"}


def with_new_keys(stored: Config) -> Config:
    """A stored config, with the default of each key that has been added since."""
    known = flatten({key: x for key, x in document("config").items() if key != "defaults"})
    for group in GROUPS:
        known |= option_keys(group, stored[f"{group}.name"])
    return stored | {key: value for key, value in known.items() if key not in stored}


def with_given_keys(nested: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """A composed config, with the keys that its overrides set, alone or through a preset."""
    named: list[str] = []
    for override in overrides:
        key, _, value = override.lstrip("+~").partition("=")
        if key == "preset" and (CONF / key / f"{value}.yaml").is_file():
            named += flatten(document(f"preset/{value}"))
        else:
            named.append(f"{key}.name" if key in GROUPS and value[:1] != "{" else key)

    def is_named(key: str) -> bool:
        return any(f"{key}.".startswith(f"{x}.") or x.startswith(f"{key}.") for x in named)

    return nested | {"given": [key for key in flatten(nested) if is_named(key)]}
