"""`python -m torchtd.reproduce NAME`"""

import sys
from functools import partial
from pathlib import Path

from torchtd.cli.shell import exit_on_errors
from torchtd.config.files import options
from torchtd.errors import InputError
from torchtd.experiment.process import show_log

USAGE = """\
Usage: python -m torchtd.reproduce NAME [out=FOLDER] [key=value ...]

Runs a study, draws it, and prints the published values beside ours. NAME is one of those below,
or the path of your own YAML file. Other keys are those of torchtd.train, for every job, as in
num_seeds=10. The folder is runs/NAME by default, and the same command resumes.
For a cluster, add hydra/launcher=submitit_slurm and its keys.
"""


def main(arguments: list[str]) -> None:
    if not arguments or {"-h", "--help"} & set(arguments):
        print(USAGE, *(f"  {name:<17}{line}" for name, line in options("study").items()), sep="\n")
        return
    from torchtd.studies.study import read_study

    name, *rest = arguments
    study = read_study(name)
    if others := [word for word in rest if "=" not in word or word.startswith("-")]:
        raise InputError(
            f"After the study's name come only its jobs' keys, as key=value: {others[0]}"
        )

    from torchtd.cli import multirun
    from torchtd.store.files import expanded, folder_name
    from torchtd.studies.reproduction import reproduce

    show_log()
    options_of_hydra = [word for word in rest if word.lstrip("+").startswith("hydra")]
    overrides = [x for x in rest if not x.startswith("out=") and x not in options_of_hydra]
    named = [x.removeprefix("out=") for x in rest if x.startswith("out=") and x != "out="]
    launch = partial(multirun.launch, options_of_hydra) if options_of_hydra else None
    default = Path("runs", folder_name(",".join([Path(name).stem, *overrides])))
    print(reproduce(study, expanded(named[-1]) if named else default, overrides, launch))


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
