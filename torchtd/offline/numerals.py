"""Numbers, flags, lists and dates that are written as text, as spreadsheets and programs do."""

from collections.abc import Sequence

import polars as pl

_TRUTH = {"true": "1", "false": "0"}
_FLAGS = _TRUTH | {"t": "1", "f": "0", "yes": "1", "no": "0", "y": "1", "n": "0"}
_OTHER = {".": ",", ",": "."}
_USUAL_MARK = {"": ".", ",": ".", ";": ","}
"""The decimal mark that goes with a file's separator. A tab goes with either."""


def _grouped(mark: str) -> str:
    """The pattern of a number with `mark` between its thousands."""
    return rf"^[-+−]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{_OTHER[mark]}]\d*)?%?$"


def _either(mark: str) -> str:
    """The pattern of a number such as 1.250, in which `mark` can be read both ways."""
    return rf"^[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}%?$"


class Notation:
    """What a point and a comma mean in one log, as far as its numbers show.

    Args:
        columns: the log's columns of numbers, as text.
        separator: the one between the cells of its file, if any.

    Attributes:
        decimal: the decimal mark, or None if the log shows neither, or both.
    """

    def __init__(self, columns: Sequence[pl.Series], separator: str) -> None:
        self.decimal = _USUAL_MARK.get(separator)
        self._mixed = False
        self._grouping: set[str] = set()
        if self.decimal == "." and not any(_holds(cells, ",") for cells in columns):
            return
        shown = set()
        for mark in ".,":
            for cells in (cells for cells in columns if _holds(cells, mark)):
                grouped = cells.str.contains(_grouped(mark))
                if (cells.str.contains(rf"^[-+−]?[\d.,'’\s]*[{mark}]\d") & ~grouped).any():
                    shown.add(mark)
                if (grouped & ~cells.str.contains(_either(mark))).any():
                    self._grouping.add(mark)
                    shown.add(_OTHER[mark])
        self._mixed = len(shown) == 2
        if shown:
            self.decimal = None if self._mixed else shown.pop()

    def doubtful(self, cells: pl.Series) -> pl.Series:
        """Whether each cell could stand for two different numbers."""
        if self._mixed:
            return cells.str.contains(f",|{_either('.')}")
        doubtful = pl.repeat(False, len(cells), eager=True)
        for mark in {".", ","} - {self.decimal, *self._grouping}:
            if mark and _holds(cells, mark):
                doubtful |= cells.str.contains(_either(mark))
        return doubtful

    def read(self, cells: pl.Series) -> pl.Series:
        """The numbers, with null for each cell that is none."""
        decimal = self.decimal or "."
        if _OTHER[decimal] in self._grouping:
            cells = _without(cells, f"[{_OTHER[decimal]}]", _grouped(_OTHER[decimal]))
        if decimal == ",":
            cells = cells.str.replace(",", ".", literal=True)
        return _floats(cells)


def _floats(cells: pl.Series) -> pl.Series:
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    cells = cells.str.to_lowercase().replace(_TRUTH).str.replace_all("−", "-", literal=True)
    cells = _without(cells, r"['’\s]", r"^[-+]?\d{1,3}(['’\s]\d{3})+(\.\d*)?$")
    values = cells.str.replace(r"\s*%$", "").cast(pl.Float64, strict=False)
    return (values / 100).zip_with(cells.str.ends_with("%").fill_null(False), values)


def _holds(cells: pl.Series, mark: str) -> bool:
    return bool(cells.str.contains(mark, literal=True).any())


def _without(cells: pl.Series, mark: str, pattern: str) -> pl.Series:
    """The cells, with `mark` taken out of those that match `pattern`."""
    matches = cells.str.contains(pattern).fill_null(False)
    return cells.str.replace_all(mark, "").zip_with(matches, cells)


def as_flags(cells: pl.Series) -> pl.Series:
    """True or false for each cell, and null for each that is blank or is no flag."""
    if cells.dtype == pl.Boolean:
        return cells
    if cells.dtype == pl.String:
        cells = cells.str.to_lowercase().replace(_FLAGS).str.replace(r",0{1,2}$", "")
    elif not cells.dtype.is_numeric():
        return pl.repeat(None, len(cells), dtype=pl.Boolean, eager=True)
    values = cells.cast(pl.Float64, strict=False)
    return values.replace_strict({0.0: False, 1.0: True}, default=None, return_dtype=pl.Boolean)


def holds_lists(cells: pl.Series) -> bool:
    """Whether this is text such as `[0.5, 1]`, `[0.5 1.]` or `(14, 10, False)`."""
    if cells.dtype != pl.String:
        return False
    return bool(cells.drop_nulls().head(1).str.contains(r"^\[|^\(.*,").any())


def as_lists(cells: pl.Series) -> pl.Series:
    entries = cells.str.to_lowercase().str.extract_all(r"[^\s,\[\]()]+")
    return entries.list.eval(pl.element().replace(_TRUTH).cast(pl.Float64, strict=False))


def as_dates(cells: pl.Series) -> pl.Series:
    """Dates with the year first, and null for other text. 01/02/2024 has two meanings."""
    cells = cells.str.replace(r"^(\d{4})[/.](\d\d)[/.]", "${1}-${2}-")
    dates = cells.zip_with(cells.str.contains(r"^\d{4}-\d\d-\d\d").fill_null(False), _blank(cells))
    try:
        return dates.str.to_datetime(strict=False, time_zone="UTC", time_unit="ns")
    except pl.exceptions.ComputeError:  # No cell has a form that Polars knows.
        return _blank(cells).cast(pl.Int64)


def _blank(cells: pl.Series) -> pl.Series:
    return cells.clear(len(cells))
