"""Finds the built-in rules by the short names that they give themselves."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

from torchtd import losses


@cache
def named_rules() -> dict[str, Any]:
    """Each class in `torchtd.losses` that sets its own `rule_name`, under that name."""
    modules = pkgutil.iter_modules(losses.__path__, f"{losses.__name__}.")
    members = (x for each in modules for x in vars(import_module(each.name)).values())
    return {
        vars(x)["rule_name"]: x for x in members if isinstance(x, type) and "rule_name" in vars(x)
    }
