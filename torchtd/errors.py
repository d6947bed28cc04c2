"""The error for input that its author can correct, and helpers that word it."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. Command lines print the message alone, without a traceback."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that is not among `known`, with the nearest one as a hint."""
    known = sorted(known)
    close = get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def headline(error: BaseException) -> str:
    """The type and first line of an error that came from other people's code."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


class Interrupted(BaseException):
    """Signals stopped the work, which was saved in the folder `out`."""

    def __init__(self, signals: list[int], out: str) -> None:
        super().__init__(signals, out)
        self.signals, self.out = signals, out
