"""`python -m torchtd.train algo=tdc env=baird`"""

import hashlib
import re
import sys
from pathlib import Path
from typing import Any

from torchtd.experiment.command_line import (
    CONF,
    Interrupted,
    exit_on_errors,
    is_sweep,
    options,
    quote_paths,
    quoted,
    run_hydra,
)

USAGE = """\
Usage: python -m torchtd.train algo=tdc env=baird [key=value ...]

  steps=1e5 num_seeds=100        how long, and how many seeds
  'optim.lr=[0.01,0.1]'          a list for a number makes a grid, trained as one batch
  updates=expected               exact expected updates in place of samples
  out=FOLDER                     the same command and folder resumes, or extends
  -m algo=td,tdc                 sweeps anything else
  --cfg job                      shows every key; {config} explains them
"""
_GROUPS = {
    "algo": "Algorithms",
    "env": "Problems",
    "net": "Networks",
    "features": "Features",
    "optim": "Optimizers",
}
_PATHS = ("out", "env.file")
_LONGEST_NAME = 150


def help_text() -> str:
    sections = [USAGE.format(config=CONF / "config.yaml")]
    for group, title in _GROUPS.items():
        lines = [f"  {name:<29}{line}" for name, line in options(group).items()]
        sections.append("\n".join([f"{title} ({group}=):", *lines, ""]))
    return "\n".join(sections)


def job(nested: dict[str, Any]) -> None:
    from hydra.core.hydra_config import HydraConfig

    from torchtd.experiment.closing import closing_text
    from torchtd.experiment.settings import flatten
    from torchtd.experiment.study import train

    hydra, config = HydraConfig.get(), flatten(nested)
    sweeps = hydra.mode and hydra.mode.name == "MULTIRUN"
    if sweeps:
        config["out"] = str(Path(hydra.sweep.dir, _folder_name(hydra.job.override_dirname)))
    given = [override.partition("=")[0].lstrip("+") for override in hydra.overrides.task]
    try:
        print(closing_text(train(config, given)))
    except Interrupted as stop:
        raise Interrupted(stop.signal, hydra.sweep.dir if sweeps else stop.out) from None


def _folder_name(overrides: str) -> str:
    """The overrides, made safe as one file name. A digest keeps altered names apart."""
    name = re.sub(r"[^\w=,.+\[\]-]", "_", overrides, flags=re.ASCII)[:_LONGEST_NAME]
    if name == overrides:
        return name or "defaults"
    return f"{name}_{hashlib.sha256(overrides.encode()).hexdigest()[:8]}"


def _sweep_options(arguments: list[str]) -> list[str]:
    """Put the sweep's jobs in one folder, under names that survive extending them."""
    from torchtd.experiment.folder import new_folder

    values = dict(argument.partition("=")[::2] for argument in arguments)
    unswept = [key for key in ("steps", "episodes") if not re.search("[,(]", values.get(key, ""))]
    left_out = ",".join(["out", "workers", "checkpoint_seconds", *unswept])
    out = values["out"] if values.get("out", "null") != "null" else quoted(str(new_folder("sweep")))
    return [
        f"hydra.sweep.dir={out}",
        "hydra.sweep.subdir=.",
        f"hydra.job.config.override_dirname.exclude_keys=[{left_out}]",
    ]


def main(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(help_text())
        return
    arguments = quote_paths(arguments, _PATHS)
    arguments = [a if "=[" in a else quote_paths([a], ["env.policy"])[0] for a in arguments]
    if is_sweep(arguments):
        arguments = _sweep_options(arguments) + arguments
    run_hydra(CONF / "config.yaml", arguments, job)


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
