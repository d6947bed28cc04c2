"""`python -m torchtd.reproduce NAME`"""

import sys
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
"""


def main(arguments: list[str]) -> None:
    if not arguments or {"-h", "--help"} & set(arguments):
        print(USAGE, *(f"  {name:<17}{line}" for name, line in options("study").items()), sep="\n")
        return
    from torchtd.studies.study import read_study

    name, *rest = arguments
    study = read_study(name)
    for word in (word for word in rest if "=" not in word or word.startswith(("-", "hydra"))):
        raise InputError(f"After the study's name come only its jobs' keys, as key=value: {word}")

    from torchtd.store.files import expanded, folder_name
    from torchtd.studies.reproduction import reproduce

    show_log()
    overrides = [word for word in rest if not word.startswith("out=")]
    named = [word.removeprefix("out=") for word in rest if word not in overrides and word != "out="]
    default = Path("runs", folder_name(",".join([Path(name).stem, *overrides])))
    print(reproduce(study, expanded(named[-1]) if named else default, overrides))


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
