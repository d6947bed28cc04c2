"""The run folder. Each file is replaced atomically, so a crash leaves the old or the new."""

import itertools
import json
import os
import pickle
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import yaml
from filelock import FileLock, Timeout
from numpy.lib import format as npy

from torchtd import __version__
from torchtd.arrays import Array
from torchtd.config.files import with_new_keys
from torchtd.config.flat import Config, flatten, nest
from torchtd.errors import InputError, headline
from torchtd.store import migrations
from torchtd.store.files import expanded, write_atomically, write_json, writing
from torchtd.store.migrations import FORMAT
from torchtd.store.sameness import differences
from torchtd.yaml_limits import SAFE_LOADER, require_modest

_MOST_REPEATED = 100_000
CONFIG, SUMMARY, METRICS, LOCK = "config.yaml", "summary.json", "metrics.npz", ".lock"
CHECKPOINT, WEIGHTS, PROBLEM, EVENTS = "checkpoint.pt", "weights.pt", "problem.txt", "tensorboard"


class RunFolder:
    """Reads and writes the files of one run folder, migrating older formats as it reads.

    A file that is written as `staged` goes under a hidden name, until `publish` puts it in place.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = expanded(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / LOCK, timeout=0)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(f"Another process is training in {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def read_config(self) -> Config | None:
        """The config of the run that is here, if there is one."""

        def load(path: Path) -> Any:
            require_modest(text := path.read_bytes(), _MOST_REPEATED)
            return yaml.load(text, SAFE_LOADER)

        stored = self._read(CONFIG, load)
        if stored is None:
            for name in (SUMMARY, METRICS, CHECKPOINT, WEIGHTS, PROBLEM, EVENTS):
                if os.path.exists(self.path / name):
                    raise InputError(
                        f"{self.path} has a {name} but no {CONFIG}. Choose another out."
                    )
            return None
        config = flatten({key: x for key, x in stored.items() if key not in ("format", "versions")})
        for migration in migrations.since(stored["format"]):
            config = migration.config(config)
        return with_new_keys(config)

    def read_config_of_work(self) -> Config | None:
        """The stored config, if the folder also has results or a checkpoint.

        Otherwise there is nothing to continue, and another job may take the folder.
        """
        config = self.read_config()
        has_work = config and (self.read_results() or any(self.path.glob("checkpoint*.pt")))
        return config if has_work else None

    def read_summary(self) -> dict[str, Any] | None:
        summary = self._read(SUMMARY, lambda path: json.loads(path.read_bytes()))
        for migration in migrations.since(summary["format"]) if summary else ():
            summary = summary and migration.summary(summary)
        return summary

    def read_results(self) -> dict[str, Any] | None:
        """The summary of a finished budget. It stays while a larger one is being trained."""
        summary = self.read_summary()
        return summary if summary and "settings" in summary else None

    def read_checkpoint(self, name: str, verify: bool = True) -> dict[str, Any] | None:
        saved = self._read_tensors(name, verify)
        for migration in migrations.since(saved["format"]) if saved else ():
            saved = saved and migration.checkpoint(saved)
        return saved

    def read_weights(self) -> dict[str, Any] | None:
        def checkpoints() -> list[Any]:
            return [self.read_checkpoint(x.name) for x in self.path.glob("checkpoint*.pt")]

        weights = self._read_tensors(WEIGHTS, verify=True)
        for migration in migrations.since(weights["format"]) if weights else ():
            weights = weights and migration.weights(weights, checkpoints)
        return weights

    def upgrade_weights(self) -> None:
        """Rewrite an older weights file in the present format.

        Migrating it may need the checkpoints, so this must happen before training changes those.
        """
        if (weights := self.read_weights()) and weights["format"] < FORMAT:
            self.write_tensors(WEIGHTS, weights | {"format": FORMAT})

    def _read_tensors(self, name: str, verify: bool) -> dict[str, Any] | None:
        import torch  # Reports do without it.

        def load(path: Path) -> Any:
            with zipfile.ZipFile(path) as archive:  # torch.load does not check the checksums.
                if verify and archive.testzip():
                    raise ValueError("a checksum does not match")
            # Windows cannot replace a file that is mapped into memory.
            mapped = sys.platform != "win32"
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)

        return self._read(name, load)

    def require_same(self, config: Config) -> None:
        """Refuse a config that would not give the results of the run that is here."""
        stored = self.read_config_of_work()
        if found := stored and differences(stored, config):
            raise InputError(
                f"{self.path} holds a different run: {'; '.join(found)}. "
                "Choose another out, or give the same keys."
            )

    def with_own_problem(self, config: Config) -> Config:
        """The config, reading the folder's copy of its problem's file."""
        return config | ({"env.file": str(self.path / PROBLEM)} if _copies_a_file(config) else {})

    def write_config(self, config: Config, staged: bool = False) -> None:
        versions = {"torchtd": __version__, "torch": _torch_version()}
        document = {"format": FORMAT, "versions": versions} | nest(config | {"out": str(self.path)})
        text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
        write_atomically(self._file(CONFIG, staged), lambda file: file.write(text.encode()))
        if _copies_a_file(config):
            content = Path(config["env.file"]).read_bytes()
            write_atomically(self.path / PROBLEM, lambda file: file.write(content))

    def write_summary(self, summary: dict[str, Any], staged: bool = False) -> None:
        write_json(self._file(SUMMARY, staged), summary)

    def write_status(self, status: str) -> None:
        self.write_summary((self.read_results() or {}) | {"format": FORMAT, "status": status})

    def publish(self) -> None:
        """Put all the staged files in place in quick succession, so that they describe one budget.

        The config comes last. Until it is in place, repeating the command finishes the job.
        """
        with writing(self.path):
            for name in (METRICS, WEIGHTS, SUMMARY, CONFIG):
                self._file(name, staged=True).replace(self.path / name)

    def _file(self, name: str, staged: bool) -> Path:
        return self.path / (f".{name}.torchtd-staged" if staged else name)

    def write_metrics(
        self,
        points: Array,
        runs: tuple[int, int],
        metrics: dict[str, Iterator[Array]],
        staged: bool,
    ) -> None:
        """Write metrics.npz, in which each metric has the shape `[*runs, points]`.

        Each metric arrives in pieces of `[some runs, points]`, so that none is whole in memory.
        """

        def write(file: IO[bytes]) -> None:
            with zipfile.ZipFile(file, "w") as archive:
                with archive.open("step.npy", "w") as member:
                    np.save(member, points)
                for name, slabs in metrics.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        first = next(slabs)
                        header = npy.header_data_from_array_1_0(first)
                        npy.write_array_header_1_0(member, header | {"shape": (*runs, len(points))})
                        for slab in itertools.chain([first], slabs):
                            member.write(slab.data.cast("B"))

        write_atomically(self._file(METRICS, staged), write)

    def metric_names(self) -> list[str]:
        return self._read_metrics(lambda stored: [name for name in stored if name != "step"])

    def read_metric(self, name: str) -> Array:
        return self._read_metrics(lambda stored: stored[name])

    def _read_metrics(self, read: Callable[[Any], Any]) -> Any:
        def load(path: Path) -> dict[str, Any]:
            with np.load(path) as stored:
                return {"format": FORMAT, "found": read(stored)}

        found = self._read(METRICS, load)
        if found is None:
            raise InputError(f"{self.path} has no {METRICS}.")
        return found["found"]

    def write_tensors(self, name: str, data: dict[str, Any], staged: bool = False) -> None:
        import torch

        write_atomically(
            self._file(name, staged), lambda file: torch.save({"format": FORMAT} | data, file)
        )

    def _read(self, name: str, read: Callable[[Path], Any]) -> dict[str, Any] | None:
        path = self.path / name
        if not os.path.exists(path):
            return None
        try:
            data = read(path)
        except _UNREADABLE as error:
            raise InputError(
                f"{path} is damaged or unreadable ({headline(error)}). Nothing was changed."
            ) from error
        version = data.get("format") if isinstance(data, dict) else None
        if version is None:
            raise InputError(f"{path} was not written by torchtd. Choose another folder.")
        if version not in range(1, FORMAT + 1):
            raise InputError(f"{path} has format {version}, and this torchtd reads 1 to {FORMAT}.")
        return data


def _copies_a_file(config: Config) -> bool:
    """Whether the run folder keeps a copy of `env.file`.

    A user's own problem may read its file in any way, so it keeps the original path instead.
    """
    return bool(config.get("env.file")) and "env._target_" not in config


_UNREADABLE = (
    OSError, ValueError, RuntimeError, EOFError, yaml.YAMLError, zipfile.BadZipFile,
    pickle.UnpicklingError,
)  # fmt: skip


def _torch_version() -> str:
    """With its build, as in 2.16.0+cu132. Whoever writes a folder has imported torch already."""
    import torch

    return str(torch.__version__)
