"""The part that each group of a config names, and what the trainer supplies to each kind."""

import inspect
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from torchtd.building.solvers import Solver
from torchtd.config.files import option_keys, options, part_key
from torchtd.config.schema import Group, trainer_keys
from torchtd.errors import InputError, unknown
from torchtd.losses import Loss
from torchtd.losses.catalog import named_rules
from torchtd.naming import locate
from torchtd.parts import Part

_SUPPLIED = {
    "algo": ("target", "target_network", "aux_lr_ratio"),
    "env": ("gamma",),
    "net": ("obs_shape", "num_outputs", "representation"),
    "features": ("low", "high", "obs_shape", "spaces", "mdp", "linear"),
    "optim": ("params", "lr", "foreach", "fused", "capturable", "differentiable"),
}
"""For each group, the constructor's parameters that the trainer looks after. They are not keys."""
_IF_REQUIRED = ("lr", "lam")
"""A rule gets the trainer's value for these if it has no default of its own."""


def rules() -> dict[str, Any]:
    """The built-in rules, by their short names."""
    return named_rules() | {x.rule_name: x for x in Solver.__subclasses__()}


def part_of(group: str, keys: Group) -> Part:
    return part(group, keys.part, keys.name)


def part(group: str, target: str, option: str = "custom") -> Part:
    """The part called `target`. `option` is the name of the group's file that chose it."""
    key = part_key(group)
    if not target and option in options(group):
        raise InputError(f"{group}={option} needs {key}=package.Class.")
    if not target:
        raise unknown(f"{group}.name", option, options(group))
    if group == "algo" and not {".", ":"} & {*target}:
        if target not in rules():
            raise unknown(key, target, rules())
        return _part(group, f"{key}={target}", rules()[target])
    built_in = target == option_keys(group, option).get(key)
    return _part(group, f"{group}={option}" if built_in else f"{key}={target}", locate(key, target))


def networks_of(rule: Part) -> list[str]:
    """The rule's parameters that take a new network: its first, `aux`, and any other that is
    annotated as a module and has no default."""
    first, *rest = rule.parameters
    modules = (x for x in rest if x == "aux" or rule.parameters[x].annotation is nn.Module)
    return [first, *(name for name in modules if name == "aux" or rule.requires(name))]


def is_solver(rule: Part) -> bool:
    return _derives(rule.maker, Solver)


def kind(group: str, maker: Any) -> str | None:
    """The built-in option that `maker` is, or else its nearest built-in ancestor, if it has one."""
    targets = {name: option_keys(group, name).get(f"{group}._target_") for name in options(group)}
    makers = {locate(group, target): name for name, target in targets.items() if target}
    return next((makers[x] for x in getattr(maker, "__mro__", [maker]) if x in makers), None)


@lru_cache(256)
def _part(group: str, name: str, maker: Any) -> Part:
    found = Part(name, maker, _SUPPLIED[group])
    supplied = [*found.supplied]
    if group == "algo" and not is_solver(found):
        if not _derives(maker, Loss):
            raise InputError(f"{name} must be a subclass of torchtd.losses.Loss.")
        supplied += [*networks_of(found), "num_envs", *filter(found.requires, _IF_REQUIRED)]
    if group == "optim":
        if not _derives(maker, torch.optim.Optimizer):
            raise InputError(f"{name} must be a subclass of torch.optim.Optimizer.")
        closure = inspect.signature(maker.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise InputError(f"{name} needs a closure, and a TD update cannot be evaluated again.")
        supplied.append(next(iter(found.parameters)))
    # A parameter with the same name as one of the trainer's keys cannot be set by the user.
    shadowed = [
        x for x in found.parameters if f"{group}.{x}" in trainer_keys() and x not in supplied
    ]
    for each in shadowed:
        if found.requires(each):
            raise InputError(
                f"{name} needs {each}, but {group}.{each} is the trainer's key. Rename it."
            )
    return replace(found, supplied=(*supplied, *shadowed), shadowed=shadowed)


def _derives(maker: Any, base: type) -> bool:
    return inspect.isclass(maker) and issubclass(maker, base)
