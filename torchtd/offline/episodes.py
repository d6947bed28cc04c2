"""Finds a table's episodes: which rows belong together, in what order, and how each one ends."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.offline import suspects
from torchtd.offline.table import Table

_END_FLAGS = ("terminated", "truncated", "done", "is_last")


@dataclass(frozen=True, eq=False)
class Episodes:
    """How a table's rows form episodes.

    Attributes:
        rows: the table's rows, in order of episode and step.
        lengths: each episode's number of rows.
    """

    rows: Array
    lengths: Array

    @cached_property
    def starts(self) -> Array:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def last_rows(self) -> Array:
        return self.rows[self.lengths.cumsum() - 1]

    def marking(self, rows: Array) -> Array:
        """A flag for each of the table's rows, which is true for `rows`."""
        marked = np.zeros(len(self.rows), bool)
        marked[rows] = True
        return marked


def find_episodes(table: Table, one_step: bool) -> tuple[Episodes, Array]:
    """The episodes, and whether each terminated. `one_step` makes each row an episode."""
    flags = {role: table.flags(role) for role in (*_END_FLAGS, "is_first") if table.has(role)}
    if one_step:
        episodes = Episodes(np.arange(len(table)), np.ones(len(table), int))
        if table.has("episode") and _episode_numbers(table).max() + 1 < len(table):
            raise InputError("one_step_episodes is true, but some rows name the same episode.")
    elif table.has("episode"):
        episodes = _by_name(table, flagged=bool(flags))
    else:
        episodes = _by_boundaries(table, flags)
    suspects.require_explained(
        table, episodes.rows, episodes.lengths, split=not (one_step or table.has("episode"))
    )

    first, last = (
        episodes.marking(episodes.rows[episodes.starts]),
        episodes.marking(episodes.last_rows),
    )
    for role, flag in flags.items():
        allowed, others = (first, "earlier") if role == "is_first" else (last, "later")
        why = f"false, since the episode has {others} rows"
        table.require(allowed | ~flag, table.name(role), why, flag)
    ends = {role: flag[episodes.last_rows] for role, flag in flags.items()}
    if "terminated" in ends:
        return episodes, ends["terminated"]
    over = ends.get("done", ends.get("is_last", np.ones(len(episodes.lengths), bool)))
    if ends.keys() == {"truncated"} and not (one_step or table.has("episode")):
        over[-1] = False  # The log stops here, which says nothing of the episode.
    return episodes, over & ~ends.get("truncated", ~over)


def _episode_numbers(table: Table) -> Array:
    """Each row's episode, counted from 0."""
    columns = []
    for names in map(table.cells, table.columns.all_of("episode")):
        if names.dtype.is_nested() or names.dtype == pl.Object:
            raise InputError(f"Column {names.name} must hold a number or a name in each row.")
        if names.dtype == pl.String:  # A spreadsheet writes the same number as 1 or as 1.0.
            rounded = names.str.contains(r"^\d[.,]\d{1,5}E\+\d\d$").to_numpy()
            table.require(~rounded, names.name, "written in full, not rounded", names)
            names = names.str.replace(r"^(\d+)[.,]0{1,2}$", "${1}")
            if not table.has("step"):  # Steps would show an episode that has fallen in two.
                _require_one_spelling(table, names)
        columns.append(names)
    keys = pl.DataFrame(columns).to_struct() if len(columns) > 1 else columns[0]
    return keys.rank("dense").to_numpy() - 1


def _require_one_spelling(table: Table, names: pl.Series) -> None:
    """Refuse neighbours such as `anna` and `Anna`, which may be one episode or two."""
    changes = (names != names.shift()).fill_null(True).arg_true()
    loose = names.gather(changes).str.normalize("NFKC").str.to_lowercase().str.strip_chars(".")
    alike = changes.filter(loose == loose.shift())
    if len(alike):
        row = alike[0]
        raise InputError(
            f"In {table.where(row)}, {names.name} is {names[row]!r}, after {names[row - 1]!r}. "
            "If that is one episode, spell it one way. If not, add a step column."
        )


def _by_name(table: Table, flagged: bool) -> Episodes:
    episode = _episode_numbers(table)
    lengths = np.bincount(episode)
    if table.has("order"):
        return Episodes(_sorted_by_order(table, episode), lengths)
    if table.has("step"):
        step = _steps(table)
        episodes = Episodes(_sorted(episode, pl.Series(step)), lengths)
        _require_every_step(table, episodes, step)
        return episodes
    if not flagged:
        _require_names_not_reused(table, episode)
    return Episodes(np.argsort(episode, kind="stable"), lengths)


def _by_boundaries(table: Table, flags: dict[str, Array]) -> Episodes:
    """Episodes that follow one another. Each ends at a flag, or before the steps begin again."""
    rows, begins = np.arange(len(table)), np.zeros(len(table), bool)
    step = _steps(table) if table.has("step") else None
    restarts = step is not None and np.count_nonzero(step == step.min()) > 1
    if not flags and not restarts:
        raise InputError(
            f"There is no column 'episode', and no flags to split episodes at. "
            f"{table.columns.listing()} Name one, as in columns.episode=NAME or "
            "columns.terminated=NAME. If each row is a whole episode, give one_step_episodes=true."
        )
    if table.has("order"):
        rows = _sorted_by_order(table, np.zeros(len(table), int))
    elif step is not None and len(np.unique(step)) == len(step):
        rows = np.argsort(step)
    for role, flag in flags.items():
        begins |= flag[rows] if role == "is_first" else np.roll(flag[rows], 1)
    if step is not None and restarts:
        begins |= step[rows] == step.min()
    begins[0] = True
    episodes = Episodes(rows, np.diff(np.flatnonzero(begins), append=len(rows)))
    if step is not None:
        _require_every_step(table, episodes, step)
    return episodes


def _sorted(episode: Array, keys: pl.Series) -> Array:
    frame = pl.DataFrame({"episode": episode, "key": keys})
    return frame.select(pl.arg_sort_by("episode", "key")).to_series().to_numpy()


def _sorted_by_order(table: Table, episode: Array) -> Array:
    cells = table.cells(table.name("order"))
    keys = table.sort_keys(cells)
    readable = keys.is_not_null().to_numpy()
    table.require(readable, cells.name, "a number, or a date such as 2024-01-31 12:00", cells)
    alone = pl.DataFrame({"episode": episode, "key": keys}).is_unique().to_numpy()
    table.require(alone, cells.name, "different in each of an episode's rows", cells)
    return _sorted(episode, keys)


def _steps(table: Table) -> Array:
    try:
        step = table.numbers("step")
        table.require(step % 1 == 0, table.name("step"), "a whole number", step)
    except InputError as error:
        raise InputError(f"{error} {_order_hint(table)}") from None
    return step


def _order_hint(table: Table) -> str:
    name = table.name("step")
    return f"If {name} only sorts the rows, and does not count them, give columns.order={name}."


def _require_every_step(table: Table, episodes: Episodes, step: Array) -> None:
    rows, starts = episodes.rows, episodes.starts
    step = step[rows]
    before = np.roll(step, 1)
    # Steps count from the same number in every episode, or run on through the whole log.
    run_on = len(np.unique(step[starts])) == len(starts) and len(np.unique(step)) == len(step)
    before[starts] = (step[starts] if run_on else step.min()) - 1
    wrong = step != before + 1
    if not wrong.any():
        return
    i = wrong.argmax()
    name, here = "An episode", table.where(rows[i])
    if table.has("episode"):
        parts = (table.frame[column][int(rows[i])] for column in table.columns.all_of("episode"))
        name = f"Episode {'/'.join(map(str, parts))}"
    if step[i] == before[i]:
        twice = f"{table.where(rows[i - 1])} and {here}"
        raise InputError(f"{name} has step {step[i]:.0f} twice: in {twice}.")
    raise InputError(f"{name} lacks step {before[i] + 1:.0f}, before {here}. {_order_hint(table)}")


def _require_names_not_reused(table: Table, episode: Array) -> None:
    """Refuse a log in which different episodes seem to share a name.

    Logs that were joined may each count their episodes from 0. Then most names come back, in blocks
    of rows. That differs from episodes that ran side by side, which take turns row by row.
    """
    blocks = np.flatnonzero(np.diff(episode, prepend=episode[0] + 1))
    returning = np.bincount(episode[blocks]) > 1
    if returning.mean() > 0.5 and len(episode) >= 2 * len(blocks):
        again = blocks[episode[blocks] == returning.argmax()][:2]
        raise InputError(
            f"The episode in {table.where(again[0])} comes back in {table.where(again[1])}, as "
            "most do. If these are different episodes, give them different names, or list the "
            "columns that tell them apart as columns.episode=[A,B]. If not, add a step column."
        )
    if returning.any():
        table.notes.append(
            "episode names come back after other episodes, and each name is read as one "
            "episode. Check that joined logs do not reuse them."
        )
