"""Hydra's -m: where a multirun's jobs go, and how its launchers stop and resume them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from torchtd.cli.hydra_app import run_hydra
from torchtd.config.composing import TRAINING, compose_training, explaining_hydra, quoted, unquoted
from torchtd.config.files import GROUPS, part_key
from torchtd.config.flat import Config
from torchtd.config.schema import trainer_keys
from torchtd.errors import InputError, Interrupted
from torchtd.experiment import signals
from torchtd.keys import AUTO
from torchtd.resources import available_cores
from torchtd.store.files import folder_name, out_folder

_MOST_REQUEUES = 1000


@contextmanager
def sharing_a_folder(arguments: list[str]) -> Iterator[list[str]]:
    """Prepare a multirun's launcher, and yield the overrides that put its jobs in one folder."""
    values = dict(argument.partition("=")[::2] for argument in arguments)
    launcher = values.get("hydra/launcher", "")
    if launcher.startswith(("joblib", "submitit")):
        _require(launcher.partition("_")[0])
    out = out_folder(unquoted(values.get("out", "null")), "multirun")
    _require_own_record(out / "multirun.yaml")
    added = [f"hydra.sweep.dir={quoted(str(out))}", "hydra.sweep.subdir=."]
    if launcher == "submitit_slurm":  # By default a job that runs out of time is not requeued.
        added.append(f"hydra.launcher.max_num_timeout={_MOST_REQUEUES}")
    if launcher == "submitit_local":
        os.environ[signals.PARENT] = str(os.getpid())
        with signals.stopping_at_once(out):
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
        with signals.supervising(out):
            yield added
    else:
        yield added


def job_folder(arguments: list[str], overrides: list[str]) -> str:
    """The name of one job's folder: its overrides, as they were typed.

    Keys that may change when a job is resumed or extended are left out, so that it finds the same
    folder. The budget is kept only if the multirun varies it.
    """
    typed = {_key(word): word for word in arguments}
    constant = [key for key in ("steps", "episodes") if not re.search("[,(]", typed.get(key, ""))]
    named = [
        x for x in overrides if _key(x) not in ("out", "workers", "checkpoint_seconds", *constant)
    ]
    spelled = (
        typed.get(_key(x), x).partition("=")[0] + "".join(x.partition("=")[1:]) for x in named
    )
    return folder_name(",".join(sorted(spelled)))


def spare_keys(words: list[str]) -> list[str]:
    """The keys that a job of this multirun may ignore, because some job takes them.

    In a multirun over parts, a key of one part is then no error in the jobs of the others.
    """
    from hydra.core.override_parser.overrides_parser import OverridesParser

    words = [x for x in words if "=" in x and not _key(x).startswith("hydra")]
    choosing = (*GROUPS, *map(part_key, GROUPS))
    if not any(x[:2] == "++" and _key(x) not in (*trainer_keys(), *choosing) for x in words):
        return []
    choices = []
    with explaining_hydra():
        for word, parsed in zip(
            words, OverridesParser.create().parse_overrides(words), strict=True
        ):
            values = [*parsed.sweep_string_iterator()] if parsed.is_sweep_override() else []
            each = [f"{word.partition('=')[0]}={x}" for x in values] or [word]
            choices.append(each if _key(word) in choosing else each[:1])
    if all(len(each) == 1 for each in choices):
        return []
    from torchtd.defaults.resolving import keys_taken

    return keys_taken([compose_training([*job]) for job in product(*choices)])


def _key(word: str) -> str:
    return word.lstrip("+~").partition("=")[0]


def _require_own_record(file: Path) -> None:
    """Refuse to go on if `file` is someone else's, since Hydra would write its record over it."""
    if file.is_file() and b"checkpoint_seconds" not in file.read_bytes():
        raise InputError(f"{file} was not written by torchtd. Choose another out.")


def _require(launcher: str) -> None:
    try:
        __import__(f"hydra_plugins.hydra_{launcher}_launcher")
    except ImportError:
        raise InputError(f"The {launcher} launcher needs torchtd's `launchers` extra.") from None


def launch(options: list[str], jobs: dict[str, Config], out: Path) -> None:
    """Train a study's jobs through the launcher that Hydra's `options` name.

    Hydra can hand a job nothing but overrides. So each job's position in a list is passed as its
    `seed`, and the job looks its real config up by that.
    """
    from torchtd.studies.pool import unfinished

    if waiting := [*unfinished(jobs).values()]:
        with sharing_a_folder([*options, f"out={quoted(str(out))}"]) as added:
            words = [*added, *options, f"seed=range({len(waiting)})", "-m"]
            run_hydra(TRAINING, words, partial(_train_one_of, waiting, out))


def _train_one_of(jobs: list[Config], out: Path, composed: dict[str, Any]) -> None:
    from torchtd.experiment.job import train

    job = jobs[composed["seed"]]
    signals.follow_multirun()
    try:
        workers = {"workers": composed["workers"]} if job["workers"] == AUTO else {}
        train(job | workers, quiet=True)
    except Interrupted as stop:
        raise Interrupted(stop.signals, str(out)) from None
