"""Runs a command under Hydra, without Hydra's side effects.

Nothing here imports torch, so that help and misspellings are answered at once.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from torchtd.config.composing import compose, explaining_hydra, plain, quote_paths, require_shallow
from torchtd.config.files import CONF
from torchtd.errors import InputError
from torchtd.experiment.process import show_log

_NO_SIDE_EFFECTS = (
    "hydra.run.dir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
)


def is_multirun(arguments: list[str]) -> bool:
    return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {x.lstrip("+") for x in arguments})


def run_hydra(file: Path, arguments: list[str], job: Callable[[Any], None]) -> None:
    """Compose the config, or each of a multirun's, and call `job` with it as plain data."""
    import hydra
    from omegaconf import DictConfig
    from omegaconf.errors import OmegaConfBaseException

    show_log()
    # Hydra's parser wants the overrides in one stretch, ahead of any flag.
    first_flag = next((i for i, a in enumerate(arguments) if a.startswith("-")), len(arguments))
    flags = [a for a in arguments[first_flag:] if not re.match(r"[+~]*[\w./@]+=", a)]
    overrides = [a for i, a in enumerate(arguments) if i < first_flag or a not in flags]
    if not flags and not any("hydra" in override for override in overrides):
        job(compose(file, overrides))  # This takes half the time of Hydra's whole application.
        return
    require_shallow(overrides)
    failures: list[Exception] = []

    def run(config: DictConfig) -> None:
        show_log()  # A launcher calls this in another process.
        try:
            job(plain(config))
        except (InputError, OmegaConfBaseException) as error:
            if is_multirun(arguments):  # Hydra runs the other jobs, then names the one that failed.
                raise
            failures.append(error)

    # Multiruns and launchers are offered only to a program whose arguments are in sys.argv.
    argv, sys.argv = sys.argv, [sys.argv[0], *_NO_SIDE_EFFECTS, *overrides, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise its errors and not print them.
    try:
        with explaining_hydra():
            hydra.main(str(file.parent), file.stem)(run)()
            if failures:
                raise failures[0]
    finally:
        sys.argv = argv


def run_simple_command(
    name: str, arguments: list[str], texts: Iterable[str], job: Callable[[Any], None]
) -> None:
    """Run a command that has no groups, and whose config file serves as its `--help`.

    `texts` names the keys whose values must be quoted, so that Hydra keeps them as text.
    """
    file = CONF / "commands" / f"{name}.yaml"
    if {"-h", "--help"} & set(arguments):
        print(re.sub(r"(?m)^# ?", "", file.read_text("utf-8")))
    elif is_multirun(arguments) or any(re.match(r"\+(?!kwargs\.)", a) for a in arguments):
        raise InputError(f"torchtd.{name} takes only the keys in its --help, and no -m.")
    else:
        run_hydra(file, quote_paths(arguments, texts), job)
