"""Trains several configs side by side, a process to a core, since compiling uses only one."""

import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from torchtd.config.flat import Config
from torchtd.errors import InputError
from torchtd.experiment import signals
from torchtd.experiment.job import is_finished, train
from torchtd.keys import AUTO
from torchtd.resources import available_cores, total_memory
from torchtd.store.folder import RunFolder

log = logging.getLogger(__name__)

_BYTES_PER_PROCESS = 4e9


def train_all(jobs: dict[str, Config], out: Path) -> None:
    """Train the jobs, which are keyed by name and have their folders below `out`.

    Finished jobs are skipped, and one that fails does not stop the others.
    """
    waiting = unfinished(jobs)
    if not waiting:
        return
    count = min(len(waiting), available_cores(), max(int(total_memory() / _BYTES_PER_PROCESS), 1))
    context, failures = multiprocessing.get_context("spawn"), []
    with (
        signals.supervising(out),
        RunFolder(out).locked(),
        ProcessPoolExecutor(count, context, signals.serve, (os.getpid(),)) as pool,
    ):
        names = {
            pool.submit(train, _sharing(job, count), quiet=True): name
            for name, job in waiting.items()
        }
        for done, future in enumerate(as_completed(names), len(jobs) - len(waiting) + 1):
            try:
                future.result()
                log.info("[%d/%d] %s", done, len(jobs), names[future])
            except InputError as error:
                failures.append(f"{names[future]}: {error}")
            except BrokenProcessPool:
                raise InputError(
                    "A worker was killed, perhaps for lack of memory. The same command continues."
                ) from None
    if failures:
        raise InputError("\n".join(failures))


def unfinished(jobs: dict[str, Config]) -> dict[str, Config]:
    return {name: job for name, job in jobs.items() if not _is_finished(name, job)}


def _sharing(job: Config, processes: int) -> Config:
    """The job with its share of the cores."""
    share = max(available_cores() // processes, 1)
    return job | {"workers": share} if job["workers"] == AUTO else job


def _is_finished(name: str, job: Config) -> bool:
    try:
        return is_finished(job)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
