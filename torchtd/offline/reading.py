"""From a table to a checked log, with its steps in order."""

from dataclasses import replace

import numpy as np

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.offline.episodes import Episodes, find_episodes
from torchtd.offline.log import Log, numbered
from torchtd.offline.policies import Policy
from torchtd.offline.probabilities import read_probabilities
from torchtd.offline.support import missed_by_step
from torchtd.offline.table import Table


def read_log(
    table: Table,
    target: Policy | None,
    behavior: Policy | None,
    *,
    to_fit: bool,
    one_step: bool,
    first_action: int | None,
) -> Log:
    """Read and check a table's episodes. Columns that are not needed are left unread.

    If `target` or `behavior` is a policy, it takes the place of that column of probabilities.
    """
    if table.has("is_last"):
        episodes, terminated = find_episodes(table, one_step)
        table, episodes, closing = _without_closing_rows(table, episodes)
        reward = table.numbers("reward")
    else:
        # Rewards come first, since they best show a row that is no step, such as a total.
        reward, closing = table.numbers("reward"), None
        episodes, terminated = find_episodes(table, one_step)
    rows = episodes.rows

    to_fit = to_fit and table.has("obs") and table.has("action")
    if to_fit and not (target or table.has_vector("target_prob")):
        table.notes.append("fitted estimates need the target's probability of every action.")
        to_fit = False
    fields = _field_names(target, behavior)
    named = not (target or behavior) and table.holds_names("obs")

    def observations(rows: Table, role: str) -> Array:
        if named:  # A table needs only a whole number for each name, which a float must hold.
            rows.cells(rows.name(role))
            return (rows.labels(role)[:, None] >> 12).astype(float)
        return rows.matrix(role, fields)

    obs = observations(table, "obs") if target or behavior or to_fit else None
    taken = read_probabilities(table, target, behavior, obs, first_action)
    pi, b, action, targets = taken.target, taken.behavior, taken.action, taken.whole_target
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
    if not len(cut) or not (closing or table.has("next_obs")):
        return log
    role, last = ("obs", closing) if closing else ("next_obs", table.take(episodes.last_rows))
    cut = cut[_holds_final(last, role)[cut]]
    return _with_final(log, cut, observations(last.take(cut), role), target) if len(cut) else log


def _without_closing_rows(table: Table, episodes: Episodes) -> tuple[Table, Episodes, Table]:
    """Separate the steps from the rows that only close an episode.

    In RLDS, the row marked `is_last` holds an episode's last observation and is not a step. Returns
    the table of steps, its episodes, and a table of each episode's former last row.
    """
    name, marked = table.name("is_last"), table.flags("is_last")
    closing = table.take(np.flatnonzero(marked))
    instead = f"If such rows are steps, give columns.done={name}."
    if "is_last" not in table.columns.renamed:
        paid = _not_zero(closing, "reward")
        if table.has_number("behavior_prob"):
            paid &= _not_zero(closing, "behavior_prob")
        if paid.any():
            raise InputError(
                f"In {closing.where(int(paid.argmax()))}, {name} is true and there is a reward, "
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


def _not_zero(table: Table, role: str) -> Array:
    """Whether each row has a number there, other than 0."""
    numbers = table.sort_keys(table.frame[table.name(role)]).cast(float).to_numpy()
    return np.nan_to_num(numbers) != 0


def _field_names(*policies: Policy | None) -> list[str]:
    """The order in which an agent among `policies` takes the entries of a dictionary."""
    for policy in policies:
        if policy and policy.adapter:
            from torchtd.offline.observations import field_names  # It imports Gymnasium.

            return field_names(policy.adapter.space)
    return []


def _require_kinds_of_end(table: Table) -> None:
    """Refuse a log whose only end flag is `done`.

    A fit bootstraps after a truncation and not after a termination, so it has to tell them apart.
    """
    if table.has("terminated") or table.has("truncated") or not table.has("done"):
        return
    if table.flags("done").any():
        name = table.name("done")
        raise InputError(
            f"Column {name!r} does not say whether episodes terminated or were cut short, which "
            f"the fitted estimates depend on. Give columns.terminated={name} or "
            f"columns.truncated={name}."
        )


def _holds_final(last: Table, role: str) -> Array:
    """Whether each episode's last row has its final observation, in the columns of `role`."""
    known = [last.frame[name].is_not_null().to_numpy() for name in last.columns.all_of(role)]
    return np.all(known, 0) & (last.flags("is_last") if role == "obs" else True)


def _with_final(log: Log, episodes: Array, reached: Array, target: Policy | None) -> Log:
    """The log, with the observations `reached` when `episodes` were cut, and the target there."""
    assert log.obs is not None and log.policy is not None
    if reached.shape[1] != log.obs.shape[1]:
        raise InputError(
            f"next_obs has {reached.shape[1]} numbers in each row, and obs has {log.obs.shape[1]}."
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
