"""A log as a table: its cells by role, with errors that name the row."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.offline import numerals
from torchtd.offline.columns import Columns, Renames

# Where each row came from. No column of a log has these names, since names are stripped.
ROW, PART = " row", " part"

_NUMBERS = ("reward", "behavior_prob", "behavior_log_prob", "target_prob", "obs", "step", "order")


@dataclass(frozen=True)
class Sheet:
    """Cells as they were stored, before any column has a role.

    Attributes:
        frame: the log's columns, and `ROW`. A log in several files also has `PART`.
        unit: what to call a row in a message.
        separator: the one between cells, if they came from delimited text.
    """

    frame: pl.DataFrame
    unit: str = "row"
    separator: str = ""

    @property
    def header(self) -> list[str]:
        return [name for name in self.frame.columns if name not in (ROW, PART)]


def distinct_names(names: Sequence[object]) -> list[str]:
    """Names that a frame can have. A repeat gets a trailing space, and a blank gets a number."""
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = str(name).strip() or f"column {position}"
        # Polars would take `^…$` for a pattern.
        while name in found or (name[0] == "^" and name[-1] == "$"):
            name += " "
        found[name] = None
    return list(found)


def tidied(frame: pl.DataFrame) -> pl.DataFrame:
    """With text stripped, one kind of blank cell, and no row that is wholly blank."""
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    frame = frame.with_columns(
        pl.col(pl.String).str.strip_chars().replace("", None),
        pl.col(pl.Float32, pl.Float64).fill_nan(None),
    )
    return frame.filter(~pl.all_horizontal(True, pl.exclude(ROW, PART).is_null()))


class Table:
    """A log's cells, by the role of their column.

    Attributes:
        notes: reasons for caution that reading has found.
    """

    def __init__(self, sheet: Sheet, renames: Renames, ignore: Sequence[str] = ()) -> None:
        self.frame, self._unit, self._separator = sheet.frame, sheet.unit, sheet.separator
        if self.frame.is_empty():
            raise InputError("The log has no rows.")
        self.columns = Columns(sheet.header, renames, ignore)
        self.notes: list[str] = []
        self._read: set[str] = set()
        names = [n for role in _NUMBERS if self.has(role) for n in self.columns.all_of(role)]
        texts = [cells for cells in map(self.frame.get_column, names) if cells.dtype == pl.String]
        texts = [cells for cells in texts if not numerals.holds_lists(cells)]
        self._notation = numerals.Notation(texts, self._separator)

    def __len__(self) -> int:
        return self.frame.height

    def take(self, rows: Array) -> "Table":
        """Some of the rows. What is read from them counts as read from this table."""
        part = copy.copy(self)
        part.frame = self.frame[rows]
        return part

    def unread(self) -> list[str]:
        return [name.strip() for name in self.columns.header if name not in self._read]

    def where(self, row: int) -> str:
        place = f"{self._unit} {self.frame[ROW][int(row)]}"
        return f"{place} of {self.frame[PART][int(row)]}" if PART in self.frame else place

    def has(self, role: str) -> bool:
        return self.columns.has(role)

    def has_number(self, role: str) -> bool:
        """Whether the role has one column with one number in each row."""
        return role in self.columns.single and not self._is_vector(self.columns.single[role])

    def has_vector(self, role: str) -> bool:
        """Whether the role has several numbers in each row."""
        several = role in self.columns.several
        return several or (self.has(role) and self._is_vector(self.columns.single[role]))

    def name(self, role: str) -> str:
        """The log's own name for a role's column."""
        if role not in self.columns.single:
            raise self.columns.missing(role)
        return self.columns.single[role]

    def cells(self, name: str) -> pl.Series:
        """A column in which no cell may be blank."""
        self._read.add(name)
        cells = self.frame[name]
        if cells.has_nulls():
            row = cells.is_null().arg_max() or 0
            header = list(self.columns.header)
            # In a row that stops short, name the first cell that it lacks.
            blank = [self.frame[column][row] is None for column in header]
            position = header.index(name)
            while position and all(blank[position - 1 :]):
                position -= 1
            raise InputError(f"In {self.where(row)}, {header[position]} is missing.")
        return cells

    def numbers(self, role: str) -> Array:
        return self._numbers(self.cells(self.name(role)))

    def flags(self, role: str) -> Array:
        """A role's column as booleans. Blank cells are false if all the other cells say true."""
        name = self.name(role)
        self._read.add(name)
        flags = numerals.as_flags(self.frame[name])
        known = flags.is_not_null() | self.frame[name].is_null()
        self.require(known.to_numpy(), name, "true or false", self.frame[name])
        if not flags.all():
            self.cells(name)
        return flags.fill_null(False).to_numpy()

    def matrix(self, role: str, fields: Sequence[str] = ()) -> Array:
        """`[rows, numbers]`, from several columns, or from one of lists or dictionaries.

        A dictionary's entries come in the order of `fields`, and otherwise by the alphabet.
        """
        blocks = []
        for cells in map(self.cells, self.columns.all_of(role)):
            if not (cells.dtype.is_nested() or numerals.holds_lists(cells)):
                blocks.append(self._numbers(cells)[:, None])
                continue
            nested = numerals.as_lists(cells) if cells.dtype == pl.String else cells
            blocks.append(self._flattened(nested, cells.name, fields))
            self.require(np.isfinite(blocks[-1]).all(1), cells.name, "finite numbers", cells)
        return np.hstack(blocks)

    def labels(self, role: str) -> Array:
        """A number for each row, the same wherever the role's cells are the same."""
        names = self.columns.all_of(role)
        self._read.update(names)
        return self.frame.select(names).hash_rows().to_numpy()

    def holds_names(self, role: str) -> bool:
        """Whether the role has one column of text, in which no cell has a number."""
        if not self.has_number(role) or role in self.columns.several:
            return False
        cells = self.frame[self.name(role)]
        return cells.dtype == pl.String and self._notation.read(cells).is_null().all()

    def sort_keys(self, cells: pl.Series) -> pl.Series:
        """The cells as numbers or times, with null for each that is neither."""
        if cells.dtype.is_temporal() or cells.dtype.is_numeric():
            return cells
        if cells.dtype != pl.String:
            return pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
        whole = cells.cast(pl.Int64, strict=False)  # Floats would round a count of nanoseconds.
        if whole.null_count() == cells.null_count():
            return whole
        return min(self._notation.read(cells), numerals.as_dates(cells), key=pl.Series.null_count)

    def require(self, holds: Array, name: str, what: str, values: Any) -> None:
        """Refuse the first row for which `holds` is false."""
        if not holds.all():
            row = int(holds.argmin())
            found = values[row]
            found = found.to_list() if isinstance(found, pl.Series) else found
            found = found.tolist() if isinstance(found, np.ndarray | np.generic) else found
            raise InputError(f"In {self.where(row)}, {name} is {found!r:.200}, but must be {what}.")

    def _is_vector(self, name: str) -> bool:
        return self.frame[name].dtype.is_nested() or numerals.holds_lists(self.frame[name])

    def _numbers(self, cells: pl.Series) -> Array:
        readable = cells
        if cells.dtype == pl.String:
            self.require(
                ~self._notation.doubtful(cells).to_numpy(),
                cells.name,
                "unambiguous: write numbers without thousands separators, and with one decimal "
                "mark throughout",
                cells,
            )
            readable = self._notation.read(cells)
        elif not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            self.require(np.zeros(len(cells), bool), cells.name, "one number", cells)
        values = readable.cast(pl.Float64).to_numpy()
        self.require(np.isfinite(values), cells.name, "a finite number", cells)
        return values

    def _flattened(self, cells: pl.Series, name: str, fields: Sequence[str]) -> Array:
        if cells.dtype == pl.Struct:
            entries = {f"{cells.name}/{key}": cells.struct[key] for key in cells.struct.fields}
            ranks = {f"{name}/{field}": rank for rank, field in enumerate(fields)}
            paths = sorted(entries, key=lambda path: (ranks.get(path, len(ranks)), path))
            return np.hstack([self._flattened(entries[p].alias(p), name, fields) for p in paths])
        if cells.dtype == pl.List and (lengths := cells.list.len()).n_unique() > 1:
            if len(cells) == len(self):
                self.require(
                    (lengths == lengths[0]).to_numpy(), name, "as long as in the first row", cells
                )
            raise InputError(f"Column {name} must hold equally long lists.")
        if cells.dtype.is_nested():
            return self._flattened(cells.explode(), name, fields).reshape(len(cells), -1)
        if cells.dtype in (pl.Binary, pl.Object):
            raise InputError(f"Column {name} holds {cells.dtype}, not numbers.")
        return cells.cast(pl.Float64, strict=False).to_numpy()[:, None]
