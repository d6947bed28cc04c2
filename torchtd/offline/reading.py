"""From a table to a checked log: its steps, and both policies' probabilities of their actions."""

from dataclasses import replace

import numpy as np

from torchtd.errors import InputError
from torchtd.exact.mdp import Array
from torchtd.offline.columns import misnumbered
from torchtd.offline.episodes import Episodes, find_episodes
from torchtd.offline.log import Log, numbered
from torchtd.offline.policies import Policy
from torchtd.offline.support import missed_by_step
from torchtd.offline.table import Table

_ROUNDING = 0.011  # Thirds written as 0.33 pass.


def read_log(
    table: Table,
    target: Policy | None,
    behavior: Policy | None,
    *,
    to_fit: bool,
    one_step: bool,
    first_action: int | None,
) -> Log:
    """A policy that is given takes the place of its column. What is not needed is not read."""
    episodes, terminated = find_episodes(table, one_step)
    closing = None
    if table.has("is_last"):
        table, episodes, closing = _without_closing_rows(table, episodes)
    rows, reward = episodes.rows, table.numbers("reward")

    to_fit = to_fit and table.has("obs") and table.has("action")
    if to_fit and not (target or table.has_vector("target_prob")):
        table.notes.append("fitted estimates need the target's probability of every action.")
        to_fit = False
    fields = _field_names(target, behavior)
    obs = table.matrix("obs", fields) if target or behavior or to_fit else None
    mask = _mask(table) if target or behavior else None
    targets = _every_action(table, "target_prob", target, obs, mask)
    behaviors = _every_action(table, "behavior_prob", behavior, obs, mask)
    action = None
    for role, policy, whole in (
        ("behavior_prob", behavior, behaviors),
        ("target_prob", target, targets),
    ):
        if whole is not None:
            first_action = _first_action(table, role, policy, whole.shape[1], first_action)
            action = _actions(table, first_action, whole.shape[1])
    pi = _taken(table, "target", target, targets, action)
    b = _taken(table, "behavior", behavior, behaviors, action)
    table.require(b > 0, "behavior_prob", "above 0, since the action was taken", b)

    if targets is not None:
        targets = targets / targets.sum(1, keepdims=True)  # Rounding would act as a discount.
    states = table.labels("obs") if table.has("obs") else None
    labels = table.labels("action") if action is None and table.has("action") else action
    missed = missed_by_step(pi, b, labels, states, targets)
    with np.errstate(divide="ignore"):
        log = Log(episodes.lengths, terminated, reward[rows], (np.log(pi) - np.log(b))[rows])
    log = replace(log, missed=missed[rows] if missed.any() else None)
    if not to_fit:
        return log

    assert obs is not None and action is not None and targets is not None
    _require_kinds_of_end(table)
    log = replace(log, obs=obs[rows], action=action[rows], policy=targets[rows])
    cut = np.flatnonzero(~terminated)
    if closing and len(cut):
        return _with_final(log, _filled(closing, cut, "obs"), "obs", fields, target)
    if table.has("next_obs") and len(cut):
        last = table.take(episodes.last_rows)
        return _with_final(log, _filled(last, cut, "next_obs"), "next_obs", fields, target)
    return log


def _without_closing_rows(table: Table, episodes: Episodes) -> tuple[Table, Episodes, Table]:
    """In RLDS, the row marked `is_last` holds an episode's last observation and is no step.

    Gives the table of steps, its episodes, and a table of each episode's former last row.
    """
    name, marked = table.name("is_last"), table.flags("is_last")
    closing = table.take(np.flatnonzero(marked))
    instead = f"If such rows are steps, give columns.done={name}."
    if "is_last" not in table.columns.given:
        paid = closing.sort_keys(closing.frame[table.name("reward")]).fill_null(0) != 0
        if table.has_number("behavior_prob"):
            paid &= closing.sort_keys(closing.frame[table.name("behavior_prob")]).fill_null(0) > 0
        if paid.any():
            raise InputError(
                f"In {closing.where(paid.arg_max() or 0)}, {name} is true and there is a reward, "
                f"though in RLDS that row holds only the last observation. {instead} "
                f"If their rewards mean nothing, give columns.is_last={name}."
            )
    lengths = episodes.lengths - marked[episodes.last_rows]
    if not lengths.all():
        where = table.where(episodes.last_rows[lengths.argmin()])
        raise InputError(f"The episode in {where} has only its last observation. {instead}")
    position = np.cumsum(~marked) - 1
    steps = Episodes(position[episodes.rows[~marked[episodes.rows]]], lengths)
    return table.take(np.flatnonzero(~marked)), steps, table.take(episodes.last_rows)


def _field_names(*policies: Policy | None) -> list[str]:
    """The order in which an agent among `policies` takes the entries of a dictionary."""
    for policy in policies:
        if policy and policy.adapter:
            from torchtd.offline.observations import field_names  # It imports Gymnasium.

            return field_names(policy.adapter.space)
    return []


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
    sound = ((whole >= 0) & (whole <= 1)).all(1) & (abs(whole.sum(1) - 1) < _ROUNDING)
    name = role.removesuffix("_prob")
    table.require(sound, f"the {name} policy", "probabilities that sum to 1", whole)
    return whole


def _first_action(
    table: Table, role: str, policy: Policy | None, count: int, given: int | None
) -> int:
    """The number by which the log calls the first of `count` actions.

    A log may count from 0, or as an agent's environment or its own numbered columns do.
    """
    if given is not None:
        return given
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
        table.require((p >= 0) & (p <= 1), table.name(role), "between 0 and 1", p)
        return p
    if table.has(role := f"{name}_log_prob"):
        log_p = table.numbers(role)
        table.require(log_p <= 1e-6, table.name(role), "the logarithm of a probability", log_p)
        return np.exp(log_p.clip(max=0))
    raise InputError(
        f"There is no column '{name}_prob'. {table.columns.listing()} Name it with "
        f"columns.{name}_prob=NAME, or give the policy itself as {name}=."
    )


def _require_kinds_of_end(table: Table) -> None:
    """A fit looks past a truncation and not past a termination, so it has to tell them apart."""
    if table.has("terminated") or table.has("truncated") or not table.has("done"):
        return
    if table.flags("done").any():
        name = table.name("done")
        raise InputError(
            f"Column {name!r} does not say whether episodes terminated or were cut short, which "
            f"the fitted estimates depend on. Give columns.terminated={name} or "
            f"columns.truncated={name}."
        )


def _filled(last: Table, cut: Array, role: str) -> tuple[Table, Array]:
    """The rows of `last`, among those of the episodes `cut`, that hold a final observation."""
    known = np.ones(len(last), bool)
    for name in last.columns.all_of(role):
        known &= last.frame[name].is_not_null().to_numpy()
    if role == "obs":
        known &= last.flags("is_last")
    cut = cut[known[cut]]
    return last.take(cut), cut


def _with_final(
    log: Log, found: tuple[Table, Array], role: str, fields: list[str], target: Policy | None
) -> Log:
    """The log, with the observation at which each episode was cut short, and the target there."""
    assert log.obs is not None and log.policy is not None
    table, episodes = found
    if not len(episodes):
        return log
    reached = table.matrix(role, fields)
    if reached.shape[1] != log.obs.shape[1]:
        raise InputError(
            f"{role} has {reached.shape[1]} numbers in each row, and obs has {log.obs.shape[1]}."
        )
    # Where the log has been in the same state, it shows what the target does there.
    states = numbered(np.vstack([log.obs, reached]))
    logged, states = states[: len(log.obs)], states[len(log.obs) :]
    size = max(logged.max(), states.max()) + 1
    totals = np.stack([np.bincount(logged, p, size)[states] for p in log.policy.T], 1)
    with np.errstate(invalid="ignore"):
        policy = totals / totals.sum(1, keepdims=True)
    new = np.isnan(policy[:, 0])
    if target and new.any():
        policy[new] = target.probabilities(reached[new])
    final_obs = np.full((len(log.lengths), reached.shape[1]), np.nan)
    final_policy = np.full((len(log.lengths), policy.shape[1]), np.nan)
    final_obs[episodes], final_policy[episodes] = reached, policy
    return replace(log, final_obs=final_obs, final_policy=final_policy)
