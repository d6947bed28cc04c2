"""Settings of the whole process. A command keeps them, and a caller gets its own back."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def tune_process() -> None:
    """Importing and tracing make millions of objects that last, which Python's collector would
    search again and again. And NumPy's idle threads would spin on the cores that train."""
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
    """The same for the length of a block. A program that has set up logging keeps it as it is."""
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
def one_thread() -> Iterator[None]:
    """Threads inside these small operators only slow them, and would make sums vary."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
