"""`python -m torchtd.report DIR...`"""

import os
import sys
from typing import Any

from torchtd.cli.hydra_app import run_simple_command
from torchtd.cli.shell import exit_on_errors
from torchtd.errors import InputError, unknown
from torchtd.tables import FORMATS

_BIASED = (
    "Note: these scores come from the seeds that chose the settings, which flatters them. "
    "rerun=true scores the best settings on fresh seeds."
)


def job(folders: list[str], config: dict[str, Any]) -> None:
    from torchtd.keys import flag, names
    from torchtd.store.files import out_folder
    from torchtd.studies import grouping, reporting, tabulation
    from torchtd.studies.aggregates import Scale, aggregates
    from torchtd.studies.comparison import Comparison
    from torchtd.studies.stored import results

    if config["format"] not in FORMATS:
        raise unknown("format", config["format"], FORMATS)
    flag("rerun", config["rerun"])
    problems = grouping.problems(results(*folders), names("by", config["by"]) or ())
    problems = grouping.renamed(problems, _pairs("rename", config["rename"]))
    scales = {}
    for name, ends in _pairs("scale", config["scale"]).items():
        if name not in problems:
            raise unknown("problem in scale:", name, problems)
        try:
            low, high = map(float, ends.split(","))
        except ValueError:
            raise InputError(f"A scale is two numbers, as in '{name} -> 0, 500'.") from None
        scales[name] = Scale(low, high)
    comparisons = [
        Comparison(*each, config["metric"], config["score"]) for each in problems.items()
    ]
    tuned = any([c.was_tuned(method) for c in comparisons for method in c.chosen])  # noqa: C419
    out = out_folder(config["out"], "report")
    reporting.claim(out, "report")
    if config["rerun"]:
        reporting.rerun(comparisons, out)
    across = aggregates(comparisons, scales)
    reporting.write_report(comparisons, across, out)
    as_text, differences = FORMATS[config["format"]], tabulation.differences(comparisons)
    print(as_text(tabulation.best(comparisons)))
    if differences[1:] and config["format"] != "csv":
        print(f"\n{as_text(differences)}")
    if across and config["format"] != "csv":
        for table in (tabulation.across_problems, tabulation.scales):
            print(f"\n{as_text(table(across))}")
    for note in tabulation.cautions(comparisons):
        print(note, file=sys.stderr if config["format"] in ("csv", "latex") else sys.stdout)
    if tuned and not config["rerun"]:
        print(_BIASED, file=sys.stderr)
    print(f"Wrote the tables and figures to {out}", file=sys.stderr)


def _pairs(key: str, text: str | None) -> dict[str, str]:
    """From `a -> b; c -> d`."""
    pairs = [[side.strip() for side in x.split("->")] for x in (text or "").split(";") if x.strip()]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise InputError(f"{key} takes pairs such as 'a -> b; c -> d', but is {text!r}.")
    return dict(pairs)


def main(arguments: list[str]) -> None:
    """A sweep's folders have = in their names, so whatever exists is taken for a folder."""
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
