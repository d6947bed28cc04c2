"""Refuses a log with an unread column that might give the episodes, their order or their ends.

Leaving such a column unread could change the answer, so the user has to say what it is. A column is
suspected because of its name or its cells, and only if the log has nothing else in that role.
"""

import re
import shlex

import numpy as np
import polars as pl

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.offline.numerals import as_flags
from torchtd.offline.table import Table

# Parts of names. `\b` marks those that must begin or end a word.
_END = (
    r"done|term(in|\b)|trunc|time ?(out|limit|up)|\bend|\blast\b|\bfinal\b|finish|\bover\b|reset"
    r"|\bcut|\bstop|abort|complet|censor|expire|\bstatus|\breason|continu|\balive|\bdead"
)
_ORDER = (
    r"time|step|date|stamp|order|\bseq|index|\bidx|tick|frame|\bturn|\bround|clock|\bstage"
    r"|\biter|\bperiod|\b(t|ts|at|day|week|month|year|hour|move)\b"
)
_EPISODE = r"\bep(s|isode.*)?\b|traj|session|rollout|\b(run|game|user|env|agent|worker|id)\b"
_END_CELLS = r"(?i)^(done|terminal|terminated|truncated|time.?out|time.?limit)$"
_DATE_CELLS = r"^\d+[-/.]\w+[-/.]\d{2,4}\b|^\d+:\d\d"
_MOST_WAYS_TO_END = 5


def require_explained(table: Table, rows: Array, lengths: Array, split: bool) -> None:
    """Raise if a column that has no role might change how the rows form episodes.

    Args:
        rows: the table's rows, in order of episode and step.
        lengths: each episode's number of rows.
        split: whether the episodes were found by splitting the log, and not by their names.
    """
    last = np.zeros(len(rows), bool)
    last[lengths.cumsum() - 1] = True
    all_ends_known = table.has("done") or table.has("is_last") or table.has("truncated")
    ends_known = table.has("terminated") and (all_ends_known or not split or table.has("step"))
    ends_known |= table.has("done") and table.has("truncated")
    order_known = table.has("step") or table.has("order") or last.all()
    if ends_known and order_known and not split:
        return
    for name in table.columns.unexplained:
        cells = table.frame[name]
        if cells.dtype.is_nested() or cells.dtype == pl.Object or cells.is_null().all():
            continue
        cells = cells.gather(rows)
        words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
        if not ends_known and _might_be_ends(cells, words, last, split):
            raise _question(name, "how episodes end", "terminated", "truncated", "done")
        if split and re.search(_EPISODE, words) and _might_be_episodes(cells, last):
            raise _question(name, "which episode a row belongs to", "episode")
        if not order_known and _might_be_order(table, cells, words, last):
            raise _question(name, "an order of steps other than that of the rows", "order")


def _question(name: str, what: str, *roles: str) -> InputError:
    name = name.strip()
    options = " or ".join(shlex.quote(f"columns.{role}={name}") for role in roles)
    return InputError(
        f"Column {name!r} is not read, but might give {what}. If it does, give {options}. "
        f"If not, give {shlex.quote(f'ignore={name}')}."
    )


def _might_be_ends(cells: pl.Series, words: str, last: Array, split: bool) -> bool:
    if cells.n_unique() > _MOST_WAYS_TO_END:
        return False
    flags = as_flags(cells)
    only_flags = flags.null_count() == cells.null_count()
    if cells.dtype == pl.String and cells.str.contains(_END_CELLS).any():
        return True
    # A column that never changes can only say that every episode ended in the same way.
    if re.search(_END, words) and (only_flags or cells.n_unique() > 1):
        return True
    if not only_flags or last.all():
        return False
    midway = flags.fill_null(False).filter(~last)
    if split and midway.n_unique() > 1:
        return True  # It might mark ends that the other flags do not.
    return midway.n_unique() == 1 and flags.fill_null(False).n_unique() > 1


def _might_be_episodes(cells: pl.Series, last: Array) -> bool:
    """Whether names repeat, and change in the middle of what was taken for an episode."""
    return cells.n_unique() < len(cells) and _changes_midway(cells, last)


def _might_be_order(table: Table, cells: pl.Series, words: str, last: Array) -> bool:
    keys = table.sort_keys(cells)
    named = re.search(_ORDER, words) is not None or keys.dtype.is_temporal()
    if keys.has_nulls():
        dates = cells.dtype == pl.String and cells.str.contains(_DATE_CELLS).all()
        return bool(named or dates) and _changes_midway(cells, last)
    falls = (keys.tail(-1) < keys.head(-1)).to_numpy()[~last[:-1]]
    if not falls.any():
        return False
    if named or falls.all():
        return True
    # Any other name is suspected if the cells number each episode's rows, in another order.
    episode = pl.Series(np.cumsum(last) - last)
    key = pl.col("key").cast(pl.Float64)
    numbered = (key - key.min() + 1 == key.rank("ordinal")).all()
    return pl.DataFrame({"key": keys}).group_by(episode.alias("e")).agg(numbered)["key"].all()


def _changes_midway(cells: pl.Series, last: Array) -> bool:
    return bool(cells.tail(-1).ne_missing(cells.head(-1)).to_numpy()[~last[:-1]].any())
