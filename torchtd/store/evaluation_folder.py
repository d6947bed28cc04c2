"""Writes an evaluation to a folder, and replaces only files that an evaluation wrote."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from torchtd.errors import InputError
from torchtd.offline.evaluation import Evaluation
from torchtd.offline.figure import draw
from torchtd.store.files import write_atomically, write_json
from torchtd.store.folder import CHECKPOINT, SUMMARY

FIGURE = "estimates.png"
_MAKER = "torchtd.evaluate"


def require_free(folder: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"Cannot write {folder}: it is a file.")
    for name, is_ours in ((SUMMARY, _is_our_summary), (FIGURE, _is_our_figure)):
        path = folder / name
        if os.path.lexists(path) and (path.is_symlink() or not is_ours(path)):
            if (folder / CHECKPOINT).exists():
                raise InputError(f"{folder} holds a training run. Choose another out.")
            raise InputError(
                f"{path} was not written by torchtd.evaluate, so it stays. Choose another out."
            )


def write_evaluation(folder: Path, data: str, evaluation: Evaluation) -> None:
    require_free(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from None
    figure, metadata = draw(evaluation), {"Software": _MAKER}
    write_atomically(folder / FIGURE, lambda f: figure.savefig(f, dpi=150, metadata=metadata))
    write_json(folder / SUMMARY, {"data": data} | asdict(evaluation))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _summary_keys(path: Path) -> set[str]:
    try:
        summary = json.loads(_content(path))
    except ValueError:
        return set()
    return set(summary) if isinstance(summary, dict) else set()


def _is_our_summary(path: Path) -> bool:
    return {"format", "data", "estimates", "effective_sample_size", "curves"} <= _summary_keys(path)


def _is_our_figure(path: Path) -> bool:
    """Our figure names its maker. In older folders it has Matplotlib's name instead."""
    summary = path.with_name(SUMMARY)
    older = _is_our_summary(summary) and "unseen_share" not in _summary_keys(summary)
    return f"Software\0{'Matplotlib' if older else _MAKER}".encode() in _content(path)[:1000]
