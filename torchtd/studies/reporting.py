"""Writes a report, and reruns the best settings on fresh seeds for it."""

import os
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path

from torchtd import tables
from torchtd.config.flat import Config
from torchtd.errors import InputError
from torchtd.store.files import folder_name, write_atomically
from torchtd.store.folder import RunFolder
from torchtd.store.sameness import DIGESTS
from torchtd.studies import plots, tabulation
from torchtd.studies.aggregates import Aggregate
from torchtd.studies.comparison import Comparison, Entry
from torchtd.studies.stored import Result

type Launch = Callable[[dict[str, Config], Path], None]
"""Trains jobs, keyed by name, whose folders lie below a path."""

FRESH = ".fresh"
"""The subfolder for reruns. It is hidden, so that a later report does not tune on their seeds."""

_SUFFIXES = {"csv": "csv", "markdown": "md", "latex": "tex"}
_FILES = (
    "best.*",
    "differences.*",
    "settings.csv",
    "curves.p*",
    "sensitivity.p*",
    "figure.p*",
    "published.*",
    "across_problems.*",
    "scales.*",
    "profiles.p*",
)


def claim(out: Path, owner: str) -> None:
    """Mark a folder as one in which `owner`, a report or a study, may replace files.

    An unmarked folder is refused if it already has a file with a name that would be written.
    """
    mark = out / f".torchtd-{owner}"
    files = (file for pattern in _FILES for file in out.glob(pattern))
    if not os.path.exists(mark) and (file := next(files, None)):
        raise InputError(f"{file} was not written by a {owner}. Choose another out.")
    with RunFolder(out).locked():
        write_atomically(mark, lambda file: None)


def rerun(
    comparisons: list[Comparison], out: Path, seeds: int | None = None, launch: Launch | None = None
) -> None:
    """Train each method's best setting again, on seeds that had no part in choosing it.

    If any method of a problem was tuned, the untuned ones run again too, so that all have the same
    seeds and their differences stay paired.
    """
    # These import torch, which takes longer than all the rest of a report.
    from torchtd.building.fingerprints import with_digests
    from torchtd.studies import pool

    jobs = {}
    for c in (c for c in comparisons if any(map(c.was_tuned, c.methods))):
        first = 1 + max(int(e.seeds[-1]) for entries in c.methods.values() for e in entries)
        for method, entry in c.chosen.items():
            result, config = entry.sources[0][0], entry.config
            config |= {"seed": first, "num_seeds": seeds or len(entry.seeds), "chunk_runs": None}
            config = result.folder.with_own_problem(config)
            result.folder.require_same(with_digests(result.folder.with_own_problem(result.config)))
            config = {key: x for key, x in config.items() if key not in DIGESTS.values()}
            if "engine" not in result.config["given"]:
                config["engine"] = "auto"
            if result.summary["engine"] == "compiled":  # The same block size reuses its code.
                config["block_runs"] = result.summary["block_runs"]
            name = folder_name(c.name(method), repr(config | {"out": None, "workers": None}))
            jobs[c, method] = config | {"out": str(out / FRESH / name), "spare": config["given"]}
    named = {f"{c.name(method)}, fresh seeds": job for (c, method), job in jobs.items()}
    (launch or pool.train_all)(named, out)
    for (c, method), job in jobs.items():
        c.fresh[method] = Entry(c.chosen[method].params, [(Result(job["out"]), 0)])


def write_table(rows: tables.Rows, stem: Path, formats: tuple[str, ...] = tuple(_SUFFIXES)) -> None:
    for name in formats:
        text = (tables.FORMATS[name](rows) + "\n").encode("utf-8-sig" if name == "csv" else "utf-8")
        write_atomically(stem.with_suffix(f".{_SUFFIXES[name]}"), methodcaller("write", text))


def write_report(comparisons: list[Comparison], across: list[Aggregate], out: Path) -> None:
    write_table(tabulation.best(comparisons), out / "best")
    write_table(tabulation.differences(comparisons), out / "differences")
    write_table(tabulation.settings(comparisons), out / "settings", ("csv",))
    plots.save(plots.learning_curves(comparisons), out / "curves")
    tables_across = {"across_problems": tabulation.across_problems, "scales": tabulation.scales}
    stale = [f"{name}.{suffix}" for name in tables_across for suffix in _SUFFIXES.values()]
    stale += [f"{name}.{kind}" for name in ("sensitivity", "profiles") for kind in ("png", "pdf")]
    for name in stale:
        (out / name).unlink(missing_ok=True)
    if figure := plots.sensitivity(comparisons):
        plots.save(figure, out / "sensitivity")
    if across:
        for name, table in tables_across.items():
            write_table(table(across), out / name)
        plots.save(plots.profiles(across), out / "profiles")
