"""Delimited text, such as CSV, as spreadsheets and programs write it."""

import csv
import itertools
import re
from collections.abc import Set

import polars as pl

from torchtd.errors import InputError
from torchtd.offline.columns import plain
from torchtd.offline.table import ROW, Sheet, distinct_names, tidied

_HEADER_LINES, _HEADER_CHARACTERS = 100, 1_000_000
_SEPARATORS = ",;\t| "
_PAST_THE_END = " past the end"


def read_delimited(text: str, expected: Set[str]) -> Sheet:
    """Read a table, keeping every cell as text.

    `expected` holds the column names, in the form that `plain` gives, by which the header is
    recognised.
    """
    position, separator, names = _find_header(text, expected)
    body = _strictly_quoted(text, position + 1, separator, len(names))
    names = distinct_names(names)
    frame = pl.read_csv(
        body.encode(),
        has_header=False,
        separator=separator,
        # One column more than the header has, to catch a row that is too long.
        schema=dict.fromkeys([*names, _PAST_THE_END], pl.String),
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    )
    line = pl.int_range(pl.len()) + position + 2
    if body.count("\n") > frame.height - (not body.endswith("\n")):
        breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        line += breaks.cum_sum() - breaks
    frame = tidied(frame.with_columns(line.alias(ROW)))
    too_long = frame.filter(pl.col(_PAST_THE_END).is_not_null())
    if too_long.height:
        raise InputError(
            f"In line {too_long[ROW][0]}, the cell after the last column is "
            f"{too_long[_PAST_THE_END][0]!r}, but must be empty."
        )
    # Files that were joined end to end repeat their header.
    unnamed = {f"column {position}" for position in range(1, len(names) + 1)}
    repeats = [pl.nth(i).eq_missing(n.strip()) for i, n in enumerate(names) if n not in unnamed]
    frame = frame.filter(~pl.all_horizontal(True, *repeats))
    empty = [name for name in unnamed.intersection(names) if frame[name].is_null().all()]
    return Sheet(frame.drop(_PAST_THE_END, *empty), "line", separator)


def _find_header(text: str, expected: Set[str]) -> tuple[int, str, list[str]]:
    """The header's line index, its separator and its names.

    It is the line and separator that show the most of the expected names.
    """
    lines = text[:_HEADER_CHARACTERS].split("\n")[:_HEADER_LINES]

    def merit(candidate: tuple[int, str]) -> tuple[int, bool, int, int]:
        position, separator = candidate
        names = lines[position].replace('"', "").split(separator)
        known = len(expected & set(map(plain, names)))
        if separator == " " and known < 3:
            known = 0  # It may well be a title, which has words between spaces too.
        return known, separator != " ", -position, len(names)

    filled = [position for position, line in enumerate(lines) if line.strip()]
    if not filled:
        raise InputError(f"There is no header in the first {_HEADER_LINES} lines.")
    position, separator = max(itertools.product(filled, _SEPARATORS), key=merit)
    header = text.split("\n", position + 1)[position]
    names = next(csv.reader([header], delimiter=separator, skipinitialspace=True))
    return position, separator, names[1:] if names[0] == "#" and separator == " " else names


def _strictly_quoted(text: str, skipped: int, separator: str, width: int) -> str:
    """The text after `skipped` lines, with quotation marks only around whole cells.

    Polars takes every quotation mark as the start or end of a quoted cell. One inside a cell, as
    in `5" screen`, would swallow the rows up to the next, so it becomes the inch sign.
    """
    body = "".join(text.split("\n", skipped)[skipped:])
    if '"' not in body:
        return body
    edge, padding = f"{re.escape(separator)}\n", "" if separator == " " else " *+"
    quoted_cell = rf'(?<![^{edge}]){padding}("(?:[^"]++|"")*+"){padding}(?![^{edge}])'

    def strict(found: re.Match[str]) -> str:
        if found[1] and "\n" in found[1]:
            start, end = body.rfind("\n", 0, found.start()) + 1, body.find("\n", found.end())
            lines = body[start : end if end >= 0 else None].split("\n")
            if all(line.count(separator) >= width - 1 for line in lines if line):
                first = skipped + body.count("\n", 0, start) + 1
                raise InputError(
                    f"A quotation mark in line {first} closes in line {first + len(lines) - 1}, "
                    "but these lines look like rows of their own. If they are, remove the marks."
                )
        return found[1] or "″"

    return re.sub(f'{quoted_cell}|"', strict, body)
