"""Keeps compiled code, and the verdict of its check, for later commands.

An entry is a folder. It holds the files of the code, and `verdict.json` with the checksum of each
and the mismatch that the check found, if it found one. An entry appears whole or not at all, so a
compile that fails or is killed leaves none.
"""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from torchtd.engine.failures import CannotCompile
from torchtd.engine.native import toolchain

log = logging.getLogger(__name__)

_VERDICT = "verdict.json"


class Code(Protocol):
    """A loop whose code can be kept in the cache."""

    key: object
    """A value whose `repr` describes the graph and the shapes that the code is made from."""

    def build(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


def cache_folder() -> Path:
    if folder := os.environ.get("TORCHTD_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torchtd")


def load_checked(code: Code, check: Callable[[], str | None], retry: bool) -> None:
    """Load the code from the cache, or else build and check it. Raises if it failed the check.

    Args:
        check: says where the loaded code disagrees with the eager loop, if it does.
        retry: build and check again if the cached code failed its check.
    """
    engine = Path(__file__).parents[1]
    sources = [file.read_bytes() for file in sorted(engine.rglob("*.py"))]
    stem = _digest(repr((code.key, toolchain.surroundings(), sources)).encode())[:32]
    compiler = toolchain.compiler_identity()
    entry = cache_folder() / f"{stem}-{_digest(repr(compiler).encode())[:8]}"
    # A cluster's compute nodes may have no compiler, and then take the code of any.
    usable = [entry] if compiler else sorted(entry.parent.glob(f"{stem}-{'?' * 8}"))
    if any(_load(code, folder, retry) for folder in usable):
        return
    with _drafting(entry) as (draft, keep):
        if _load(code, entry, retry):  # Another job has built it while this one waited.
            return
        code.build(draft)
        code.load(draft)
        mismatch = check()
        verdict = {"checksums": _checksums(draft), "mismatch": mismatch}
        (draft / _VERDICT).write_text(json.dumps(verdict, indent=2), "utf-8")
        if keep:
            shutil.rmtree(entry, ignore_errors=True)
            with suppress(OSError):  # The old entry is another user's.
                draft.rename(entry)
    _refuse(mismatch)


def _load(code: Code, folder: Path, retry: bool) -> bool:
    """Load the folder's code if it is usable, and say whether it was.

    The checksums are compared first, since loading damaged code would crash the process.
    """
    try:
        verdict = json.loads((folder / _VERDICT).read_bytes())
        if verdict["checksums"] != _checksums(folder):
            return False
        if not verdict["mismatch"]:
            code.load(folder)
            return True
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):
        return False
    if not retry:
        _refuse(verdict["mismatch"])
    return False


def _refuse(mismatch: str | None) -> None:
    if mismatch:
        raise CannotCompile(f"the compiled loop disagrees with the eager one ({mismatch})")


@contextmanager
def _drafting(entry: Path) -> Iterator[tuple[Path, bool]]:
    """An empty folder to build in, and whether it can become the entry.

    Jobs that need the same entry wait here for the first to build it.
    """
    with ExitStack() as stack:
        try:
            entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            stack.enter_context(FileLock(entry.with_suffix(".lock")))
            for abandoned in entry.parent.glob(f"{entry.name}.draft*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            outer = tempfile.TemporaryDirectory(prefix=f"{entry.name}.draft", dir=entry.parent)
            keep = True
        except OSError as error:
            log.warning(
                "Compiled code cannot be kept in %s (%s). Set TORCHTD_CACHE to another folder.",
                entry.parent,
                error.strerror,
            )
            outer, keep = tempfile.TemporaryDirectory(), False
        # A temporary folder is private to its owner, which an entry of a shared cache must not be.
        draft = Path(stack.enter_context(outer), "entry")
        draft.mkdir()
        yield draft, keep


def _checksums(folder: Path) -> dict[str, str]:
    return {file.name: _digest(file.read_bytes()) for file in folder.glob("loop.*")}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
