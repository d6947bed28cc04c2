"""Reads the files of conf/ as plain data, where Hydra would be too slow or cannot be asked yet."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from torchtd.config.flat import Config, flatten
from torchtd.yaml_limits import SAFE_LOADER

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
"""Inside the package when installed from a wheel, and beside it in a checkout."""

GROUPS = ("algo", "env", "net", "features", "optim")
"""Each has a folder of options, and each option names a part."""


@cache
def document(name: str) -> Any:
    return yaml.load((CONF / f"{name}.yaml").read_bytes(), SAFE_LOADER)


def options(group: str) -> dict[str, str]:
    """A group's options, each with the first comment of its file."""
    found = {}
    for file in sorted((CONF / group).glob("*.yaml")):
        comment = re.search(r"^# (?!@package)(.*)", file.read_text("utf-8"), re.MULTILINE)
        found[file.stem] = comment[1] if comment else ""
    return found


@cache
def option_keys(group: str, option: str) -> Config:
    """What `group=option` sets; nothing, for an option that is not one of ours."""
    if not (CONF / group / f"{option}.yaml").is_file():
        return {}
    own = document(f"{group}/{option}")
    return {f"{group}.{key}": value for key, value in own.items() if key != "defaults"}


def part_key(group: str) -> str:
    """The key that names the group's part."""
    return "algo.rule" if group == "algo" else f"{group}._target_"


def target_of(config: Config, group: str) -> str:
    """The name of the class or function that is the group's part.

    For a built-in option, the name comes from the option's file. It is stored in no run folder, so
    that the code can move without breaking old folders.
    """
    key = part_key(group)
    return config.get(key) or option_keys(group, config[f"{group}.name"]).get(key) or ""


def with_new_keys(stored: Config) -> Config:
    """A config, with the default of each key that it lacks."""
    known = flatten({key: x for key, x in document("config").items() if key != "defaults"})
    for group in GROUPS:
        known |= option_keys(group, stored[f"{group}.name"])
    return stored | {k: x for k, x in known.items() if k not in stored and "_target_" not in k}
