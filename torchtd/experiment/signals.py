"""Stopping on a signal without losing work, in one process or in a pool of them."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torchtd.errors import Interrupted
from torchtd.experiment.process import tune_process
from torchtd.store.folder import LOCK

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")  # Slurm warns with the last two.
_STOPS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_SECONDS_TO_SAVE = 60
PARENT = "TORCHTD_MULTIRUN_PID"


@contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    under_nohup = [
        n for n in _STOPS if n.name == "SIGHUP" and signal.getsignal(n) == signal.SIG_IGN
    ]
    numbers = [n for n in _STOPS if in_main_thread and n not in under_nohup]
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, usual in before.items():
            signal.signal(number, usual)


@contextmanager
def stopping_at_once(out: Path) -> Iterator[list[int]]:
    """Raise `Interrupted` as soon as a signal arrives. Yields the list of signals received.

    This is for stretches in which all the work so far is on disk. Only the first signal raises, so
    that later ones cannot cut short the cleaning up.
    """
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise Interrupted(received, str(out))

    with _handling(stop):
        yield received


@contextmanager
def noting(received: list[int]) -> Iterator[None]:
    """Only add signals to `received`, so that the work can stop when it is ready.

    A second Ctrl-C stops it at once.
    """
    times: list[float] = []

    def note(number: int, frame: object) -> None:
        times.append(time.monotonic())
        # Launchers pass Ctrl-C on, so one key press can arrive twice.
        if number == signal.SIGINT and number in received and times[-1] > times[0] + 1:
            raise KeyboardInterrupt
        received.append(number)

    with _handling(note):
        yield


def handled_by_host(received: list[int]) -> bool:
    """Pass each signal on to the calling program's own handler, if it has one.

    Submitit, for example, has one that requeues its job. Returns true if every signal had such a
    handler and it returned, which means that the work should go on.
    """
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in received}
    hosts = {
        k: x for k, x in handlers.items() if callable(x) and x is not signal.default_int_handler
    }
    for number, handler in hosts.items():
        handler(number, None)
    return hosts == handlers


@contextmanager
def supervising(out: Path) -> Iterator[None]:
    """On a signal, have the worker processes save, and then end them.

    This is for the parent of workers that have called `serve`.
    """

    def stop(number: int, frame: object) -> None:
        workers = multiprocessing.active_children()
        _send(workers, signal.SIGTERM)
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        for lock in out.glob(f"*/**/{LOCK}") if workers else ():
            try:
                with FileLock(lock, timeout=max(deadline - time.monotonic(), 0)):
                    continue
            except Timeout:
                break
        _send(workers, getattr(signal, "SIGKILL", signal.SIGTERM))
        raise Interrupted([number], str(out))

    with _handling(stop):
        yield


def _send(workers: list[Any], number: int) -> None:
    for worker in workers:
        with suppress(ProcessLookupError):
            os.kill(worker.pid, number)


def serve(parent: int) -> None:
    """Make this process a worker. Once a signal has stopped its job it takes no other, and it
    ends when its parent does."""

    def wait_for_the_end(number: int, frame: object) -> None:
        threading.Event().wait()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    tune_process()
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, wait_for_the_end)
    threading.Thread(target=watch, daemon=True).start()


def follow_multirun() -> None:
    """In a job that submitit started on this machine, save and stop once the multirun has ended."""

    def watch(parent: int) -> None:
        with suppress(ProcessLookupError):
            while True:
                os.kill(parent, 0)
                time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGUSR1)

    if PARENT in os.environ:
        threading.Thread(target=watch, args=(int(os.environ[PARENT]),), daemon=True).start()
