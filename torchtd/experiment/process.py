"""Options that affect the whole process: garbage collection, logging and threads.

A command sets them for good. A call from Python restores the caller's own afterwards.
"""

import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from torchtd.errors import Interrupted

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def tune_process() -> None:
    """Make Python collect garbage rarely, and NumPy's idle threads go to sleep soon.

    Importing, and tracing a step to compile it, make millions of lasting objects, which the
    collector would search again and again. Idle threads would spin on the cores that train.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def show_log() -> None:
    logger = logging.getLogger("torchtd")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler(sys.stderr))
        logger.setLevel(logging.INFO)
        logger.propagate = False


@contextmanager
def borrowed() -> Iterator[None]:
    """Collect garbage rarely and show torchtd's log, for the length of a block.

    A program that has set up logging keeps it as it is.
    """
    logger, thresholds = logging.getLogger("torchtd"), gc.get_threshold()
    before = list(logger.handlers), logger.level, logger.propagate
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if not logger.hasHandlers() and not logger.level:
        show_log()
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)


@contextmanager
def as_keyboard_interrupt(out: str | None = None) -> Iterator[None]:
    """When a job has stopped and saved, interrupt the Python caller in the usual way. The message
    names the folder that resumes the work, which is `out` if that is given."""
    try:
        yield
    except Interrupted as stop:
        for number in set(stop.signals) - {signal.SIGINT}:
            signal.raise_signal(number)  # It does now what it would have done without us.
        raise KeyboardInterrupt(
            f"Stopped, and saved. To continue, repeat the call with out={out or stop.out!r}"
        ) from None


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread within a block.

    More threads would only slow operators this small, and would make sums vary in their rounding.
    """
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
