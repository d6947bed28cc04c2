"""`python -m torchtd.train algo=tdc env=baird`"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from torchtd.cli.helping import help_text
from torchtd.cli.hydra_app import is_multirun, run_hydra
from torchtd.cli.shell import exit_on_errors
from torchtd.config.composing import TRAINING, training_overrides, with_given_keys
from torchtd.config.flat import Config
from torchtd.errors import Interrupted


def _train(config: Config) -> None:
    from torchtd.cli.closing import closing_text
    from torchtd.experiment.job import train

    print(closing_text(train(config)))


def _check(config: Config) -> None:
    from torchtd.checker import check

    check(config)


def _job_of_multirun(arguments: list[str], spare: list[str], nested: dict[str, Any]) -> None:
    from hydra.core.hydra_config import HydraConfig

    from torchtd.cli import multirun
    from torchtd.experiment.signals import follow_multirun

    hydra = HydraConfig.get()
    overrides = list(hydra.overrides.task)
    config = with_given_keys(nested, overrides)
    out = Path(hydra.sweep.dir, multirun.job_folder(arguments, overrides))
    follow_multirun()
    try:
        _train(config | {"out": str(out), "spare": config["spare"] + spare})
    except Interrupted as stop:
        raise Interrupted(stop.signals, hydra.sweep.dir) from None


def main(arguments: list[str]) -> None:
    words = training_overrides(x for x in arguments if x != "--check")
    if {"-h", "--help"} & set(arguments):
        print(help_text([word for word in words if "=" in word]))
    elif is_multirun(words) and "--check" not in arguments:
        from torchtd.cli import multirun

        job = partial(_job_of_multirun, arguments, multirun.spare_keys(words))
        with multirun.sharing_a_folder(words) as added:
            run_hydra(TRAINING, added + words, job)
    else:
        work = _check if "--check" in arguments else _train
        run_hydra(TRAINING, words, lambda nested: work(with_given_keys(nested, words)))


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
