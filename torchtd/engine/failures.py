"""Tells apart the ways in which the engine can fail."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from torchtd.errors import InputError, headline

# Torch raises a plain RuntimeError for these: from the CPU's allocator on Unix and on Windows,
# from C++, from the CUDA runtime, and from cuBLAS or cuDNN.
_NO_MEMORY = (
    "can't allocate memory",
    "not enough memory",
    "bad_alloc",
    "out of memory",
    "_ALLOC_FAILED",
)


class CannotCompile(RuntimeError):
    """There is no compiled loop to use. The message is a clause that says why."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _NO_MEMORY)


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """Turns running out of memory into an error that says so, and what to do about it."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"Out of memory ({headline(error)}). Give a smaller chunk_runs, to hold fewer runs "
            "at once, or a smaller network or replay buffer."
        ) from error
