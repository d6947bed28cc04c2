"""Both policies' probabilities of a log's actions, from its columns or from the policies."""

from typing import NamedTuple

import numpy as np

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.offline.columns import misnumbered
from torchtd.offline.policies import Policy
from torchtd.offline.table import Table

_ROUNDING = 0.011  # Thirds written as 0.33 pass.
_FLOAT_ERROR = 1e-6


class Probabilities(NamedTuple):
    """The policies' probabilities, with an entry for each of the table's rows.

    Attributes:
        target, behavior: the probability of the action taken.
        action: counted from 0, if it was needed to find those.
        whole_target: the target's probability of every action, if known.
    """

    target: Array
    behavior: Array
    action: Array | None
    whole_target: Array | None


def read_probabilities(
    table: Table,
    target: Policy | None,
    behavior: Policy | None,
    obs: Array | None,
    first_action: int | None,
) -> Probabilities:
    """Find both policies' probabilities of the logged actions.

    If `target` or `behavior` is a policy, it is asked about `obs` and its column is not read.
    """
    mask = _mask(table) if target or behavior else None
    targets = _every_action(table, "target_prob", target, obs, mask)
    behaviors = _every_action(table, "behavior_prob", behavior, obs, mask)
    known = [("target_prob", target, targets), ("behavior_prob", behavior, behaviors)]
    action = None
    # An agent knows how its environment numbers the actions, so it is asked first.
    for role, policy, whole in sorted(known, key=lambda each: not (each[1] and each[1].adapter)):
        if whole is not None:
            first_action = _first_action(table, role, policy, whole.shape[1], first_action)
            action = _actions(table, first_action, whole.shape[1])
    pi = _taken(table, "target", target, targets, action)
    b = _taken(table, "behavior", behavior, behaviors, action)
    table.require(b > 0, "behavior_prob", "above 0, since the action was taken", b)
    if targets is not None:
        targets = targets / targets.sum(1, keepdims=True)  # Rounding would act as a discount.
    return Probabilities(pi, b, action, targets)


def _mask(table: Table) -> Array | None:
    if not table.has("action_mask"):
        return None
    mask = table.matrix("action_mask")
    sound = ((mask == 0) | (mask == 1)).all(1) & mask.any(1)
    table.require(sound, "action_mask", "0 or 1 for each action, and allow one", mask)
    return mask == 1


def _every_action(
    table: Table, role: str, policy: Policy | None, obs: Array | None, mask: Array | None
) -> Array | None:
    """A policy's probability of every action in each row, if that is known."""
    if policy:
        assert obs is not None
        whole = policy.probabilities(obs, mask)
    elif table.has_vector(role) and (table.has("action") or not table.has_number(role)):
        whole = table.matrix(role)
    else:
        return None
    sound = _is_probability(whole).all(1) & (abs(whole.sum(1) - 1) < _ROUNDING)
    name = role.removesuffix("_prob")
    table.require(sound, f"the {name} policy", "probabilities that sum to 1", whole)
    return whole


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1 + _FLOAT_ERROR)


def _first_action(
    table: Table, role: str, policy: Policy | None, count: int, stated: int | None
) -> int:
    """The number by which the log calls the first of `count` actions.

    A log may count from 0, or as an agent's environment or its own numbered columns do.
    """
    if stated is not None:
        return stated
    own = table.columns.first_number.get(role, 0)
    if policy:
        own = policy.adapter.first_action if policy.adapter else 0
    if own == 0:
        return 0
    action = table.numbers("action")
    fits = [first for first in (own, 0) if first <= action.min() and action.max() < first + count]
    if len(fits) == 2:
        raise InputError(
            f"The log's actions could count from 0 or from {own}. Say which, with "
            f"first_action=0 or first_action={own}."
        )
    if fits == [0] and not policy:
        raise misnumbered(table.columns.all_of(role))
    return fits[0] if fits else own


def _actions(table: Table, first: int, count: int) -> Array:
    """Each row's action, counted from 0."""
    name, logged = table.name("action"), table.numbers("action")
    hint = "If the log counts from another number, give it as first_action"
    counted = f"{first}, {first + 1}, {first + 2}, … {hint}"
    table.require((logged >= first) & (logged % 1 == 0), name, counted, logged)
    below = f"below the policy's {count} actions, counted from {first}. {hint}"
    table.require(logged < first + count, name, below, logged)
    return (logged - first).astype(int)


def _taken(
    table: Table, name: str, policy: Policy | None, whole: Array | None, action: Array | None
) -> Array:
    """The probability of each row's action, from a whole policy or else from its column."""
    role = f"{name}_prob"
    if whole is not None:
        p = whole[np.arange(len(whole)), action]
        if not policy and table.has_number(role):
            own = table.numbers(role)
            agrees = abs(own - p) < _ROUNDING
            table.require(agrees, table.name(role), "that of the row's action", own)
        return p
    if table.has(role):
        p = table.numbers(role)
        table.require(_is_probability(p), table.name(role), "between 0 and 1", p)
        return p
    if table.has(role := f"{name}_log_prob"):
        log_p = table.numbers(role)
        table.require(
            log_p <= _FLOAT_ERROR, table.name(role), "the logarithm of a probability", log_p
        )
        return np.exp(log_p.clip(max=0))
    raise InputError(
        f"There is no column '{name}_prob'. {table.columns.listing()} Name it with "
        f"columns.{name}_prob=NAME, or give the policy itself as {name}=."
    )
