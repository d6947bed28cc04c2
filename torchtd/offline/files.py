"""Logs in files, and in folders of files. A file's name tells its format."""

import csv
import importlib
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from lzma import LZMAError
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import polars as pl

from torchtd.errors import InputError, headline
from torchtd.offline.columns import abridged
from torchtd.offline.delimited import read_delimited
from torchtd.offline.frames import from_arrays, from_frame
from torchtd.offline.table import PART, Sheet

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
_DELIMITED, _JSON = (".csv", ".tsv"), (".json", ".jsonl", ".ndjson")
_NOT_READ = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".pkl", ".pickle", ".pt", ".npy", ".tfrecord")
_FORMATS = "CSV, JSON Lines, Parquet, Feather, NPZ or HDF5"
_RECORDS_AT_ONCE = 50_000
_DAMAGED = (pl.exceptions.PolarsError, csv.Error, EOFError, zlib.error, LZMAError, BadZipFile)


def read_file(path: Path, expected: Set[str]) -> Sheet:
    """Read one file of a log. Its rows and lines count from 1.

    `expected` holds the column names, in the form that `plain` gives, by which the header of a text
    file is recognised.
    """
    suffix = _format(path)
    try:
        path.stat()
        if suffix in _NOT_READ:
            raise InputError(f"torchtd does not read {suffix} files. Save the log as {_FORMATS}.")
        if suffix in _BINARY:
            return _BINARY[suffix](path)
        opener = importlib.import_module(_COMPRESSIONS.get(path.suffix.lower(), "io")).open
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
        if not text or text.isspace():
            raise InputError("It is empty.")
        return (
            _read_json(text)
            if suffix in _JSON or text[0] == "{"
            else read_delimited(text, expected)
        )
    except InputError as error:
        reason = str(error)
    except UnicodeDecodeError:
        reason = (
            f"It is not UTF-8 text. Save it as CSV UTF-8, or name it for its format: {_FORMATS}."
        )
    except OSError as error:
        reason = f"{error.strerror or error}."
    except (ValueError, *_DAMAGED) as error:
        reason = headline(error)
    raise InputError(f"Cannot read {path}. {reason}")


def read_folder(folder: Path, expected: Set[str]) -> Sheet:
    """The files in and below a folder as one log, in the order of their names' numbers.

    A subfolder named `key=value` gives its files that column, as Spark and Arrow intend.
    """
    parts = [
        path.relative_to(folder)
        for path in folder.rglob("*")
        if _format(path) in (*_BINARY, *_DELIMITED, *_JSON) and path.is_file()
    ]
    parts = [part for part in parts if not any(name[0] in "._" for name in part.parts)]
    parts.sort(key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))
    if not parts:
        raise InputError(f"{folder} holds no Minari dataset, and no file in {_FORMATS}.")
    frames: list[pl.DataFrame] = []
    for part in parts:
        if _format(part) != _format(parts[0]):
            raise InputError(f"{folder} holds both {parts[0]} and {part}. Name one file as data.")
        sheet = read_file(folder / part, expected)
        keys = dict(name.split("=", 1) for name in part.parent.parts if "=" in name)
        keys = {key: x for key, x in keys.items() if key not in sheet.frame} | {PART: str(part)}
        frames.append(sheet.frame.with_columns(**{key: pl.lit(x) for key, x in keys.items()}))
        if differing := sorted(set(frames[0].columns) ^ set(frames[-1].columns)):
            raise InputError(
                f"In {folder}, only one of {parts[0]} and {part} has {abridged(differing)}. "
                "The parts of a log must have the same columns."
            )
    return replace(sheet, frame=_joined(frames))


def _format(path: Path) -> str:
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _COMPRESSIONS else suffix


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    try:
        return pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"A column changes its type along the log. {headline(error)}") from None


def _read_json(text: str) -> Sheet:
    records, frames = _records(text), []
    while batch := list(itertools.islice(records, _RECORDS_AT_ONCE)):
        try:
            frames.append(pl.DataFrame(batch, strict=False, infer_schema_length=None))
        except (TypeError, OverflowError) as error:
            raise InputError(f"A column changes its type. {headline(error)}") from None
    return from_frame(_joined(frames or [pl.DataFrame()]), "record", first=1)


def _records(text: str) -> Iterator[dict[str, Any]]:
    """The objects of a JSON text, whether they are one to a line or in a list."""
    decoder, end, start = json.JSONDecoder(), 0, re.compile(r"\S")
    while found := start.search(text, end):
        value, end = decoder.raw_decode(text, found.start())
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                line = text.count("\n", 0, found.start()) + 1
                raise InputError(f"Line {line} holds {record!r:.40}, which is not a JSON object.")
            if all(isinstance(x, dict) and "0" in x for x in record.values()):
                # This is how pandas writes a frame: each column as a dictionary by row.
                record = {name: list(column.values()) for name, column in record.items()}
            yield record


def _read_npz(path: Path) -> Sheet:
    with np.load(path) as arrays:
        return _from_stored_arrays(dict(arrays))


def _read_hdf5(path: Path) -> Sheet:
    try:
        h5py = importlib.import_module("h5py")
    except ImportError:
        raise InputError("HDF5 needs h5py, which torchtd's `minari` extra installs.") from None
    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        names = [name for name in names if isinstance(file[name], h5py.Dataset)]
        # D4RL keeps the logging policy's weights, and the like, under this name.
        return _from_stored_arrays({n: file[n][()] for n in names if not n.startswith("metadata/")})


def _from_stored_arrays(arrays: dict[str, Any]) -> Sheet:
    return from_arrays({name: x for name, x in arrays.items() if np.ndim(x)}, first=1)


def _read_parquet(path: Path) -> Sheet:
    return from_frame(pl.read_parquet(path, glob=False, hive_partitioning=False), first=1)


def _read_feather(path: Path) -> Sheet:
    return from_frame(pl.read_ipc(path.read_bytes()), first=1)


_BINARY: dict[str, Callable[[Path], Sheet]] = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), _read_parquet),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), _read_feather),
    **dict.fromkeys((".hdf5", ".h5"), _read_hdf5),
    ".npz": _read_npz,
}
