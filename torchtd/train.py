"""`python -m torchtd.train algo=tdc env=baird`"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from torchtd.experiment.command_line import (
    CONF,
    Interrupted,
    exit_on_errors,
    is_sweep,
    options,
    quote_training_paths,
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


def help_text() -> str:
    sections = [USAGE.format(config=CONF / "config.yaml")]
    for group, title in _GROUPS.items():
        lines = [f"  {name:<29}{line}" for name, line in options(group).items()]
        sections.append("\n".join([f"{title} ({group}=):", *lines, ""]))
    return "\n".join(sections)


def job(arguments: list[str], nested: dict[str, Any]) -> None:
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    from torchtd.experiment.closing import closing_text
    from torchtd.experiment.config_files import with_given_keys
    from torchtd.experiment.folder import folder_name
    from torchtd.experiment.job import train
    from torchtd.experiment.settings import flatten
    from torchtd.experiment.signals import follow_sweep

    hydra = HydraConfig.get() if is_sweep(arguments) else None
    config = flatten(with_given_keys(nested, list(hydra.overrides.task) if hydra else arguments))
    if hydra:
        follow_sweep()
        name = OmegaConf.create({"name": "${hydra_override_dirname:}"}).name
        config["out"] = str(Path(hydra.sweep.dir, folder_name(name)))
    try:
        print(closing_text(train(config)))
    except Interrupted as stop:
        raise Interrupted(stop.signals, hydra.sweep.dir if hydra else stop.out) from None


def main(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(help_text())
        return
    arguments = quote_training_paths(arguments)
    if not is_sweep(arguments):
        run_hydra(CONF / "config.yaml", arguments, partial(job, arguments))
        return
    from torchtd.experiment.sweeps import sweeping

    with sweeping(arguments) as added:
        run_hydra(CONF / "config.yaml", added + arguments, partial(job, arguments))


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
