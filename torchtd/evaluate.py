"""`python -m torchtd.evaluate data=FILE gamma=G out=DIR`"""

import os
import sys
from dataclasses import asdict
from typing import Any

from torchtd.errors import InputError
from torchtd.experiment.command_line import exit_on_errors, run_simple_command


def job(config: dict[str, Any]) -> None:
    from torchtd.experiment.folder import SUMMARY, RunFolder, new_folder, write_atomically
    from torchtd.experiment.keys import Number
    from torchtd.experiment.problems import locate
    from torchtd.experiment.recording import named_policy
    from torchtd.offline import Fit, evaluate
    from torchtd.offline.figure import draw

    if config["data"] is None or config["gamma"] is None:
        raise InputError("Give the log and its discount: data=FILE gamma=G. See --help.")
    folder = RunFolder(config["out"]) if config["out"] else None
    if folder and os.path.exists(folder.path) and not folder.path.is_dir():
        raise InputError(f"Cannot write {folder.path}: it is a file.")
    if folder and "estimates" not in (folder.read_summary() or ["estimates"]):
        raise InputError(f"{folder.path} holds a training run. Choose another out.")
    options = config["fit"]
    for key in ("loss", "net"):
        if "." in str(options[key]):
            options[key] = locate(f"fit.{key}", options[key])
    options["steps"] = Number(1, whole=True)("fit.steps", options["steps"])
    fit = Fit(**options) if options.pop("enabled") else None
    result = evaluate(
        config["data"],
        config["gamma"],
        target=named_policy("target", config["target"], config["target_epsilon"]),
        behavior=named_policy("behavior", config["behavior"], config["behavior_epsilon"]),
        columns=config["columns"],
        fit=fit,
        seed=Number(0, whole=True)("seed", config["seed"]),
    )
    print(result)
    folder = folder or RunFolder(new_folder("evaluate"))
    with folder.locked():
        folder.write_summary({"data": config["data"]} | asdict(result))
        write_atomically(
            folder.path / "estimates.png", lambda file: draw(result).savefig(file, dpi=150)
        )
    print(f"Wrote {SUMMARY} and estimates.png to {folder.path}")


def main(arguments: list[str]) -> None:
    texts = ("data", "out", "target", "behavior")
    named = [a.partition("=")[0] for a in arguments if a.startswith("columns.") and "=[" not in a]
    run_simple_command("evaluate", arguments, (*texts, *named), job)


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
