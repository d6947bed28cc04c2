"""Turns nested logs, with dictionaries in cells or a whole episode in a row, into rows of steps."""

from dataclasses import replace

import polars as pl

from torchtd.errors import InputError
from torchtd.offline.columns import Renames, as_list, plain, usual_names
from torchtd.offline.table import PART, ROW, Sheet, distinct_names


def unnested(sheet: Sheet, renames: Renames) -> Sheet:
    """Dictionaries, except observations, become columns such as `infos/action_prob`."""

    def called(frame: pl.DataFrame, role: str) -> list[str]:
        names = [plain(name) for name in as_list(renames.get(role))] or usual_names(role)
        return [name for name in frame.columns if plain(name) in names]

    frame = sheet.frame
    if not any(dtype.is_nested() for dtype in frame.dtypes):
        return sheet
    several_rows = frame.height > 1
    batch = pl.int_range(frame.height, eager=True).alias("episode")
    if "steps" in frame and frame["steps"].dtype.is_nested() and not called(frame, "reward"):
        # RLDS keeps an episode's steps under this name, as a list or as a dictionary of lists.
        if several_rows and not called(frame, "episode"):
            frame = frame.with_columns(batch)
        if frame["steps"].dtype != pl.Struct:
            frame = frame.explode("steps")
        frame = _with_fields(frame, "steps", "")
    while dictionaries := [
        name
        for name, dtype in frame.schema.items()
        if dtype == pl.Struct and name not in (*called(frame, "obs"), *called(frame, "next_obs"))
    ]:
        frame = _with_fields(frame, dictionaries[0], f"{dictionaries[0]}/")

    rewards = [frame[name] for name in called(frame, "reward") if _is_list(frame[name])]
    if rewards and (_lengths(rewards[0]) != 1).any():
        if several_rows and not called(frame, "episode"):
            frame = frame.with_columns(batch)
        observations = [] if called(frame, "next_obs") else called(frame, "obs")
        frame = _one_step_a_row(frame, _lengths(rewards[0]), observations)
        return unnested(replace(sheet, frame=frame), renames)
    # A number may be stored as a list of one.
    singles = [c.explode() for c in frame if _is_list(c) and _lengths(c).eq_missing(1).all()]
    return replace(sheet, frame=frame.with_columns(singles))


def _one_step_a_row(frame: pl.DataFrame, steps: pl.Series, observations: list[str]) -> pl.DataFrame:
    """Expand rows that hold lists of `steps` entries into a row for each step.

    Cells that are not such lists are repeated for each step.
    """
    by_step = []
    for cells in frame.get_columns():
        if not _is_list(cells):
            continue
        cells = cells.arr.to_list() if cells.dtype == pl.Array else cells
        extra = (_lengths(cells) - steps).unique().to_list()
        if extra == [1] and cells.name in observations:  # As in Minari, the last is kept too.
            by_step += [cells.list.head(pl.lit(steps)), cells.list.slice(1).alias("next_obs")]
        elif extra == [0]:
            by_step.append(cells)
        elif 0 in extra:
            row = frame[ROW].filter(_lengths(cells).ne_missing(steps))[0]
            raise InputError(f"In record {row}, {cells.name} must have one entry for each reward.")
    return frame.with_columns(by_step).explode([cells.name for cells in by_step])


def _with_fields(frame: pl.DataFrame, name: str, prefix: str) -> pl.DataFrame:
    if frame[name].dtype != pl.Struct:
        raise InputError(f"Column {name} must hold dictionaries, not {frame[name].dtype}.")
    fields, others = frame[name].struct.unnest(), frame.drop(name)
    taken = [column for column in others.columns if column not in (ROW, PART)]
    fields.columns = distinct_names([*taken, *(prefix + f for f in fields.columns)])[len(taken) :]
    return others.hstack(fields)


def _is_list(cells: pl.Series) -> bool:
    return cells.dtype in (pl.List, pl.Array)


def _lengths(cells: pl.Series) -> pl.Series:
    return (cells.arr.len() if cells.dtype == pl.Array else cells.list.len()).cast(pl.Int64)
