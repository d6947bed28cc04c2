"""`python -m torchtd.report DIR...`"""

import os
import sys
from typing import Any

from torchtd.cli.hydra_app import run_simple_command
from torchtd.cli.shell import exit_on_errors
from torchtd.errors import InputError, unknown
from torchtd.tables import FORMATS


def job(folders: list[str], config: dict[str, Any]) -> None:
    from torchtd.studies.report import make_report
    from torchtd.studies.stored import results

    if (form := config["format"]) not in FORMATS:
        raise unknown("format", form, FORMATS)
    report = make_report(
        results(*folders),
        out=config["out"],
        metric=config["metric"],
        score=config["score"],
        by=config["by"],
        rename=_pairs("rename", config["rename"]),
        scale={name: _ends(name, x) for name, x in _pairs("scale", config["scale"]).items()},
        rerun=config["rerun"],
    )
    shown = report.tables()[:1] if form == "csv" else report.tables()
    print("\n\n".join(map(FORMATS[form], shown)))
    for note in report.notes():
        print(note, file=sys.stderr if form in ("csv", "latex") else sys.stdout)
    print(f"Wrote the tables and figures to {report.path}", file=sys.stderr)


def _ends(name: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise InputError(f"A scale is two numbers, as in '{name} -> 0, 500'.") from None
    return low, high


def _pairs(key: str, text: str | None) -> dict[str, str]:
    """Parse text such as `a -> b; c -> d` into a dictionary."""
    pairs = [[side.strip() for side in x.split("->")] for x in (text or "").split(";") if x.strip()]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise InputError(f"{key} takes pairs such as 'a -> b; c -> d', but is {text!r}.")
    return dict(pairs)


def main(arguments: list[str]) -> None:
    """Sort the arguments into folders and keys, and run the report.

    A multirun's folders have = in their names, so any argument that names an existing folder is
    taken for one.
    """
    is_key = {a: a[:1] == "-" or ("=" in a and "/" not in a.partition("=")[0]) for a in arguments}
    keys = [a for a in arguments if is_key[a] and not os.path.isdir(a)]
    folders = [a for a in arguments if a not in keys]
    if not arguments:
        raise InputError(
            "Name the run folders to compare: python -m torchtd.report DIR... See --help."
        )
    run_simple_command(
        "report",
        keys,
        ("out", "metric", "format", "rename", "scale"),
        lambda config: job(folders, config),
    )


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
