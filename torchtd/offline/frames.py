"""Logs in memory: data frames, and dictionaries of arrays."""

from typing import Any

import numpy as np
import polars as pl

from torchtd.errors import InputError
from torchtd.offline.table import ROW, Sheet, distinct_names, tidied


def from_frame(frame: pl.DataFrame, unit: str = "row", first: int = 0) -> Sheet:
    """A sheet from a Polars frame. Messages call a row a `unit`, and count rows from `first`."""
    frame = frame.rename(dict(zip(frame.columns, distinct_names(frame.columns), strict=True)))
    return Sheet(tidied(frame.with_row_index(ROW, first)), unit)


def from_arrays(data: Any, first: int = 0) -> Sheet:
    """From a dictionary of arrays, lists or tensors, or from a pandas data frame."""
    if not hasattr(data, "items"):
        raise InputError(
            f"A log is a path, a data frame or a dictionary, not {type(data).__name__}."
        )
    if any(getattr(getattr(data, "index", None), "names", ())):  # pandas keeps columns here too.
        data = data.reset_index(drop=not set(data.index.names).isdisjoint(data.columns))
    entries = list(data.items())
    names = distinct_names([name for name, _ in entries])
    columns = [_column(name, values) for name, (_, values) in zip(names, entries, strict=True)]
    return from_frame(_side_by_side(columns), first=first)


def _side_by_side(columns: list[pl.Series]) -> pl.DataFrame:
    for cells in columns:
        if len(cells) != len(columns[0]):
            raise InputError(
                f"Column {cells.name} must have one entry per row, but has {len(cells):,} "
                f"where {columns[0].name} has {len(columns[0]):,}."
            )
    return pl.DataFrame(columns)


def _column(name: str, values: Any) -> pl.Series:
    if isinstance(values, dict):
        return _side_by_side([_column(str(k), x) for k, x in values.items()]).to_struct(name)
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except ValueError:  # The rows differ in length, as they do if each holds an episode.
        return pl.Series(name, [np.atleast_1d(row).tolist() for row in values], strict=False)
    if array.ndim == 0:
        raise InputError(f"Column {name} must have one entry per row, as the others do.")
    cells: Any = array.reshape(len(array), -1) if array.ndim > 2 else array
    if array.dtype == object:
        absent = values.isna() if hasattr(values, "isna") else array != array
        cells = np.where(absent, np.array(None), array).tolist()
    elif array.dtype.kind in "Mm":
        cells = array.astype(f"{array.dtype.kind}8[ns]")
    elif array.dtype.kind not in "biufU":
        cells = array.astype(str)
    return pl.Series(name, cells, strict=False)
