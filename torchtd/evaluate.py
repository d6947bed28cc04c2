"""`python -m torchtd.evaluate data=FILE gamma=G out=DIR`"""

import sys
from pathlib import Path
from typing import Any

from torchtd.errors import InputError
from torchtd.experiment.command_line import exit_on_errors, run_simple_command


def job(config: dict[str, Any]) -> None:
    from torchtd.experiment.evaluation_folder import FIGURE, require_free, write_evaluation
    from torchtd.experiment.folder import SUMMARY, new_folder
    from torchtd.experiment.keys import Number
    from torchtd.experiment.problems import locate
    from torchtd.experiment.recording import named_policy
    from torchtd.offline import Fit, evaluate

    if config["data"] is None or config["gamma"] is None:
        raise InputError("Give the log and its discount: data=FILE gamma=G. See --help.")
    folder = Path(config["out"]).expanduser() if config["out"] else None
    if folder:
        require_free(folder)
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
        ignore=config["ignore"],
        one_step_episodes=config["one_step_episodes"],
        first_action=config["first_action"],
        fit=fit,
        seed=Number(0, whole=True)("seed", config["seed"]),
    )
    print(result)
    folder = folder or new_folder("evaluate")
    write_evaluation(folder, config["data"], result)
    print(f"Wrote {SUMMARY} and {FIGURE} to {folder}")


def main(arguments: list[str]) -> None:
    texts = ("data", "out", "target", "behavior")
    named = [
        a.partition("=")[0]
        for a in arguments
        if a.startswith(("columns.", "ignore=")) and "=[" not in a
    ]
    run_simple_command("evaluate", arguments, (*texts, *named), job)


if __name__ == "__main__":
    exit_on_errors(lambda: main(sys.argv[1:]))
