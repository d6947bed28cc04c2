"""Logs as tables: files, data frames and arrays, with errors that name the row."""

import csv
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtd.errors import InputError, headline, unknown
from torchtd.exact.mdp import Array

COLUMNS = (
    *("episode", "reward", "behavior_prob", "target_prob"),
    *("step", "action", "obs", "terminated", "truncated"),
)
type Renames = Mapping[str, str | Sequence[str] | None]

_ROW = " row"  # No name begins with a space once it is normalised.
_HEADER_WITHIN = 100
_SYNONYMS = dict.fromkeys(("terminations", "termination", "terminals", "terminal"), "terminated")
_SYNONYMS |= dict.fromkeys(("truncations", "truncation", "timeouts", "timeout"), "truncated")
_FLAGS = {"true": "1", "false": "0"}


def normal(name: object) -> str:
    """`Behaviour Prob` is `behavior_prob`."""
    plain = re.sub(r"[\s_.-]+", "_", str(name).strip().lower()).replace("behaviour", "behavior")
    return _SYNONYMS.get(plain, plain)


class Table:
    """Columns by our names. Rows that are wholly blank are not rows.

    Args:
        unit: what to call a row in a message.
        first: the number of the first row.
        separator: that of the file, if it was text.
    """

    def __init__(
        self,
        frame: pl.DataFrame,
        names: Sequence[object],
        renames: Renames,
        unit: str = "row",
        first: int = 0,
        separator: str = "",
    ) -> None:
        self.unit, self.separator = unit, separator
        self.renames = _checked(renames)
        self.notes: list[str] = []
        self.names = [normal(name) for name in names]
        frame.columns = [str(i) for i in range(frame.width)]
        frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
        frame = frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
        blank = pl.all_horizontal(pl.exclude(_ROW).is_null())
        self.frame = frame.with_row_index(_ROW, first).filter(~blank) if frame.width else frame
        if self.frame.is_empty():
            raise InputError("The log has no rows.")
        for ours, theirs in self.renames.items():
            for name in (name for name in theirs if not self._positions(name)):
                raise InputError(
                    f"There is no column {name!r}, given for {ours}. {self._listing()}"
                )

    def __len__(self) -> int:
        return self.frame.height

    def where(self, row: int) -> str:
        return f"{self.unit} {self.frame[_ROW][int(row)]}"

    def has(self, ours: str) -> bool:
        return self.renames.get(ours, [ours])[0] in self.names

    def has_single(self, ours: str) -> bool:
        """Whether there is one plain column of this name."""
        listed = len(self.renames.get(ours, [ours])) > 1
        return self.has(ours) and not listed and not self.cells(ours).dtype.is_nested()

    def width(self, ours: str) -> int:
        """How many columns `matrix(ours)` would give."""
        firsts = (self.frame[str(self.names.index(name))][0] for name in self._family(ours))
        return sum(len(x) if isinstance(x, pl.Series) else 1 for x in firsts)

    def cells(self, ours: str) -> pl.Series:
        name = self.renames.get(ours, [ours])[0]
        if name not in self.names:
            raise InputError(
                f"There is no column {ours!r}. {self._listing()} If it has another name, "
                f"give columns.{ours}=NAME."
            )
        return self._filled(name)

    def numbers(self, ours: str) -> Array:
        return self._numbers(self.cells(ours))

    def flags(self, ours: str) -> Array:
        cells = self.cells(ours)
        if cells.dtype == pl.String:
            cells = cells.str.to_lowercase().replace(_FLAGS)
        values = self._numbers(cells)
        self.require((values == 0) | (values == 1), cells.name, "true or false", values)
        return values == 1

    def matrix(self, ours: str) -> Array:
        """`[rows, columns]` from `obs_0`, `obs_1`, …, from listed columns, or from one of lists."""
        columns = []
        for cells in map(self._filled, self._family(ours)):
            if not cells.dtype.is_nested():
                columns.append(self._numbers(cells)[:, None])
                continue
            try:
                values = np.stack([*cells.to_numpy()]).astype(float).reshape(len(cells), -1)
            except (ValueError, TypeError):
                raise InputError(f"Column {cells.name} must hold equally long lists.") from None
            self.require(np.isfinite(values).all(1), cells.name, "finite numbers", values)
            columns.append(values)
        if not columns:
            raise InputError(f"There is no column {ours!r} or '{ours}_0'. {self._listing()}")
        return np.hstack(columns)

    def require(self, holds: Array, name: str, what: str, values: Any) -> None:
        if not holds.all():
            row = int(holds.argmin())
            found = values[row].tolist() if isinstance(values, np.ndarray) else values[row]
            raise InputError(f"In {self.where(row)}, {name} is {found!r}, but must be {what}.")

    def _family(self, ours: str) -> list[str]:
        """The listed columns; else those numbered after the name; else the name's own."""
        names = self.renames.get(ours, [ours])
        numbered = {
            int(found[1]): found[0]
            for name in self.names
            if (found := re.fullmatch(rf"{re.escape(names[0])}_?(\d+)", name))
        }
        # `obs2` beside `obs` is a next observation, not a coordinate.
        if len(names) > 1 or not numbered or (names[0] in self.names and 0 not in numbered):
            return [name for name in names if name in self.names]
        if ours == "target_prob" and sorted(numbered) != list(range(len(numbered))):
            raise InputError(
                f"The columns {names[0]}_N must be numbered 0, 1, 2, …, as actions are."
            )
        return [numbered[k] for k in sorted(numbered)]

    def _positions(self, name: str) -> list[int]:
        pattern = rf"{re.escape(name)}(_?\d+)?"
        return [i for i, theirs in enumerate(self.names) if re.fullmatch(pattern, theirs)]

    def _listing(self) -> str:
        return f"The columns are: {', '.join(filter(None, self.names[:40]))}."

    def _filled(self, name: str) -> pl.Series:
        if self.names.count(name) > 1:
            raise InputError(f"Two columns are called {name!r}.")
        cells = self.frame[str(self.names.index(name))].alias(name)
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        if cells.has_nulls():
            raise InputError(f"In {self.where(cells.is_null().arg_max() or 0)}, {name} is missing.")
        return cells

    def _numbers(self, cells: pl.Series) -> Array:
        readable = cells
        if cells.dtype == pl.String:
            if cells.str.contains(",", literal=True).any():
                self._check_decimal_commas(cells)
            readable = cells.str.replace(",", ".", literal=True).str.replace("−", "-")
        elif not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            raise InputError(f"Column {cells.name} holds {cells.dtype}, not numbers.")
        values = readable.cast(pl.Float64, strict=False).to_numpy()
        self.require(np.isfinite(values), cells.name, "a finite number", cells)
        return values

    def _check_decimal_commas(self, cells: pl.Series) -> None:
        """Commas are decimal only if nothing in the log's numbers says otherwise."""
        numeric = ("reward", "behavior_prob", "target_prob", "obs")
        names = {name for ours in numeric for name in self.renames.get(ours, [ours])}
        columns = self.frame.select(str(i) for name in names for i in self._positions(name))
        texts = [cells, *columns.select(pl.col(pl.String))]
        with_point = any(text.str.contains(r"^[-+]?\d*\.\d").any() for text in texts)
        plainly_decimal = r"^[-+]?(0|\d{4,})?,\d|,(\d{1,2}|\d{4,})($|[eE])"
        certain = self.separator == ";" or any(t.str.contains(plainly_decimal).any() for t in texts)
        if with_point or not certain:
            self.require(
                ~cells.str.contains(",", literal=True).to_numpy(),
                cells.name,
                "written without thousands separators, and with one decimal mark throughout",
                cells,
            )


def _checked(renames: Renames) -> dict[str, list[str]]:
    for ours in renames.keys() - set(COLUMNS):
        raise unknown("column", ours, COLUMNS)
    return {
        ours: [normal(name) for name in (theirs if isinstance(theirs, list | tuple) else [theirs])]
        for ours, theirs in renames.items()
        if theirs
    }


def from_memory(data: Any, renames: Renames) -> Table:
    """From a dictionary of arrays, or a Polars or pandas data frame. Rows count from 0."""
    if isinstance(data, pl.DataFrame):
        return Table(data.clone(), data.columns, renames)
    if not hasattr(data, "items"):
        raise InputError(
            f"A log is a path, a data frame or a dictionary, not {type(data).__name__}."
        )
    names: list[object] = []
    columns: list[pl.Series] = []
    for name, values in data.items():
        try:
            array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        except ValueError:
            raise InputError(f"Column {name} has rows of different shapes.") from None
        if array.ndim == 0 or (columns and len(array) != len(columns[0])):
            raise InputError(f"Column {name} must have one entry per row, as the others do.")
        cells: Any = array.reshape(len(array), -1) if array.ndim > 2 else array
        if array.dtype == object:
            absent = values.isna() if hasattr(values, "isna") else array != array
            cells = np.where(absent, np.array(None), array).tolist()
        elif array.dtype.kind not in "biufU":
            cells = array.astype(str)
        names.append(name)
        columns.append(pl.Series(str(len(names)), cells, strict=False))
    return Table(pl.DataFrame(columns), names, renames)


def from_file(path: Path, renames: Renames) -> Table:
    """From Parquet, or from delimited text in UTF-8. Rows and lines count from 1."""
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = pl.read_parquet(path, glob=False)
            return Table(frame, frame.columns, renames, first=1)
        with path.open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(file, _HEADER_WITHIN))
        if not any(map(str.strip, lines)):
            raise InputError(f"{path} is empty.")
        skipped, separator, names = _find_header(lines, renames)
        # One column more than the header has, to catch a row that is too long.
        schema = {str(i): pl.String for i in range(len(names) + 1)}
        frame = pl.read_csv(
            path,
            has_header=False,
            separator=separator,
            skip_lines=skipped,
            schema=schema,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            eol_char="\r" if file.newlines == "\r" else "\n",
            glob=False,
        )[1:]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or Parquet.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise InputError(f"Cannot read {path}. {headline(error)}") from None
    table = Table(frame, [*names, ""], renames, "line", skipped + 2, separator)
    if table.frame.select(pl.any_horizontal(pl.col(pl.String).str.contains("\n")).any()).item():
        table.notes.append("a quoted cell spans lines. If the quote is a stray one, it hides rows.")
    extra = table.frame[str(len(names))]
    table.require(extra.is_null().to_numpy(), "the cell after the last column", "empty", extra)
    return table


def _find_header(lines: list[str], renames: Renames) -> tuple[int, str, list[str]]:
    """The line, and the separator, that show the most of the columns that a log has."""
    wanted = {name for ours in COLUMNS for name in _checked(renames).get(ours, [ours])}
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines)
        for separator in ",;\t|"
        if line.strip()
    ]
    return max(candidates, key=lambda c: (len(wanted & {*map(normal, c[2])}), -c[0], len(c[2])))
