"""Points an error at the line of a user's code that caused it, and names the likely cause."""

import inspect
import linecache
import site
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchtd.errors import InputError, headline

_PACKAGE = Path(__file__).parent
_READS_A_VALUE = (
    "it reads a tensor's value in Python, as `if`, `float`, `math` and `.item()` do. A batch "
    "of runs has no single value, so use `torch.where` and torch's own functions"
)
_CHANGES_IN_PLACE = (
    "it changes a tensor in place that it did not make from its inputs. Build a new one, as "
    "with `torch.stack` or `torch.where`"
)
_CAUSES = {
    "data-dependent control flow": _READS_A_VALUE,
    ".item()": _READS_A_VALUE,
    "_local_scalar_dense": _READS_A_VALUE,
    "doesn't have storage": "it takes a tensor out of torch, as NumPy and `.tolist()` do",
    "dynamic shape": "a shape depends on a tensor's values, as in `x[mask]`. Use `torch.where`",
    "random operation": (
        "it draws from torch's generator, which a batch of runs cannot share. A task should "
        "use the uniform numbers that it is given"
    ),
    "inplace arithmetic": _CHANGES_IN_PLACE,
    "in-place operation": _CHANGES_IN_PLACE,
    "data` under vmap": "it uses `.data`. Use `.detach()`, or a `torch.no_grad()` block",
    "'NoneType'": "it reads something that is None here, such as a field that the batch lacks",
    "must match the size": "two shapes do not fit. Is one of them `[B, 1]` and the other `[B]`?",
    "same dtype": "a tensor has a fixed dtype. Make it with `x.new_tensor` or `x.new_zeros`",
}
"""Phrases in the error messages of torch and Python, each with its usual cause in a user's part."""


def is_users(file: str | None) -> bool:
    """Whether a file is neither torchtd's, nor Python's, nor an installed package's."""
    if not file or file.startswith(("<frozen", "<eval_with_key", "<string")):
        return False
    installed = (
        str(_PACKAGE),
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
    return not any(Path(file).is_relative_to(folder) for folder in installed)


def explained(error: BaseException) -> str:
    """The error in brief, with the last line of a user's code that it passed through."""
    words = str(error) if isinstance(error, InputError) else headline(error)
    frames = [x for x in traceback.extract_tb(error.__traceback__) if is_users(x.filename)]
    if not frames or isinstance(error, InputError):
        return words
    words = f"{place(frames[-1].filename, frames[-1].lineno or 0)}: {words.rstrip('.')}"
    for sign, cause in _CAUSES.items():
        if sign in str(error):
            return f"{words}. The likely cause: {cause}"
    return words


def where(function: Any) -> str:
    """Name the file and line of a function's last `return`, or of its last line if it has none."""
    code = inspect.unwrap(function).__code__
    lines = [line for _, _, line in code.co_lines() if line]
    texts = {line: linecache.getline(code.co_filename, line) for line in lines}
    returns = [line for line, text in texts.items() if text.lstrip().startswith("return")]
    return place(code.co_filename, max(returns or lines))


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turns whatever a user's code raises into an `InputError` that begins with `what`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) and str(error).startswith("Cannot "):
            raise  # It already says what failed.
        raise InputError(f"{what}: {explained(error).rstrip('.')}.") from error


def place(file: str, line: int) -> str:
    text = linecache.getline(file, line).strip()
    return f"{file}, line {line}" + (f", `{text}`" if text and text[:6] != "raise " else "")
