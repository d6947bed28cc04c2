"""`python -m torchtd.record env=random_walk episodes=1000 out=log.csv`"""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from torchtd.cli.hydra_app import run_simple_command
from torchtd.cli.shell import exit_on_errors
from torchtd.errors import InputError


def job(config: dict[str, Any]) -> None:
    from torchtd.experiment.recording import record
    from torchtd.store.files import expanded, write_atomically

    path = expanded(config.pop("out") or "")
    suffix = path.suffix.lower()
    if config["env"] is None or suffix not in (".csv", ".tsv", ".parquet"):
        raise InputError("Give env=NAME, and out=FILE ending in .csv, .tsv or .parquet.")
    _require_new(path)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is missing or read-only.")
    log = record(**config)
    _require_new(path)  # Recording may have taken hours.
    as_text = partial(log.write_csv, separator="\t" if suffix == ".tsv" else ",")
    write_atomically(path, log.write_parquet if suffix == ".parquet" else as_text)
    print(f"Wrote {log.height:,} steps to {path}")


def _require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Choose another out.")


def main(arguments: list[str]) -> None:
    run_simple_command("record", arguments, ("env", "out", "target", "behavior"), job)


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
