"""Hydra's -m: where a sweep's jobs go, and how its launchers stop and resume them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from torchtd.engine import available_cores
from torchtd.errors import InputError
from torchtd.experiment import signals
from torchtd.experiment.command_line import parsed, quoted
from torchtd.experiment.folder import new_folder

_MOST_REQUEUES = 1000


@contextmanager
def sweeping(arguments: list[str]) -> Iterator[list[str]]:
    """Gives the overrides that put the jobs in one folder, under names that survive extending."""
    values = dict(argument.partition("=")[::2] for argument in arguments)
    launcher = values.get("hydra/launcher", "")
    if launcher.startswith(("joblib", "submitit")):
        _require(launcher.partition("_")[0])
    out = parsed(values.get("out", "null")) or str(new_folder("sweep"))
    _require_own_record(Path(out, "multirun.yaml").expanduser())
    unswept = [key for key in ("steps", "episodes") if not re.search("[,(]", values.get(key, ""))]
    left_out = ",".join(["out", "workers", "checkpoint_seconds", *unswept])
    added = [
        f"hydra.sweep.dir={quoted(os.path.expanduser(out))}",
        "hydra.sweep.subdir=.",
        f"hydra.job.config.override_dirname.exclude_keys=[{left_out}]",
    ]
    if launcher == "submitit_slurm":  # By default a job that runs out of time is not requeued.
        added.append(f"hydra.launcher.max_num_timeout={_MOST_REQUEUES}")
    if launcher == "submitit_local":
        os.environ[signals.PARENT] = str(os.getpid())
        with signals.stopping_at_once(Path(out)):
            yield added
    elif launcher == "joblib":
        from joblib import parallel

        if "workers" not in values:  # Each process trains on its share of the cores.
            jobs = values.get("hydra.launcher.n_jobs", "")
            share = available_cores() // int(jobs) if jobs.isdigit() and int(jobs) else 1
            added.append(f"workers={max(share, 1)}")
        if "hydra.launcher.n_jobs" not in values:
            added.append(f"hydra.launcher.n_jobs={available_cores()}")
        serving = partial(parallel.LokyBackend, initializer=signals.serve, initargs=(os.getpid(),))
        parallel.register_parallel_backend("loky", serving)
        with signals.supervising(Path(out).expanduser()):
            yield added
    else:
        yield added


def _require_own_record(file: Path) -> None:
    """Hydra writes its record of the sweep over whatever has this name."""
    if file.is_file() and b"checkpoint_seconds" not in file.read_bytes():
        raise InputError(f"{file} was not written by torchtd. Choose another out.")


def _require(launcher: str) -> None:
    try:
        __import__(f"hydra_plugins.hydra_{launcher}_launcher")
    except ImportError:
        raise InputError(f"The {launcher} launcher needs torchtd's `launchers` extra.") from None
