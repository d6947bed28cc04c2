"""Where results go, and how a file is written so that a crash leaves the old one or the new."""

import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from torchtd.errors import InputError
from torchtd.store.migrations import FORMAT

_LONGEST_NAME = 150


def expanded(path: str | Path) -> Path:
    """The path with `~` expanded, since a shell leaves the one in `out=~/runs` as it is."""
    return Path(path).expanduser()


def out_folder(out: str | Path | None, name: str) -> Path:
    """The folder `out`, or else a new one whose name ends in `name`."""
    return expanded(out) if out else new_folder(name)


def new_folder(name: str) -> Path:
    """Create a folder under runs/ that no other command has."""
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}_{attempt}")
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            try:
                path.mkdir()
                break
            except FileExistsError:
                continue
    return path


def folder_name(text: str, identity: str = "") -> str:
    """`text`, made safe as one file name.

    If that alters it, or if there is an `identity`, a digest of both is appended, so that different
    texts or identities get different names.
    """
    name = re.sub(r"[^\w=,.+\[\]-]|^\.", "_", text, flags=re.ASCII)[:_LONGEST_NAME]
    if name == text and not identity:
        return name or "defaults"
    return f"{name}_{hashlib.sha256((text + identity).encode()).hexdigest()[:8]}"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    draft = path.with_name(f".{path.name}.torchtd-partial")
    with writing(path):
        try:
            with draft.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except RuntimeError as error:  # This is how torch.save reports a full disk.
            raise error.__context__ or error from None
        finally:
            draft.unlink(missing_ok=True)


def write_json(path: Path, data: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT} | data, indent=1, allow_nan=False)
    write_atomically(path, lambda file: file.write(text.encode()))
