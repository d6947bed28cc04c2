"""`python -m torchtd.evaluate data=FILE gamma=G out=DIR`"""

import sys
from typing import Any

from torchtd.cli.hydra_app import run_simple_command
from torchtd.cli.shell import exit_on_errors
from torchtd.errors import InputError


def job(config: dict[str, Any]) -> None:
    from torchtd.experiment.recording import named_policy
    from torchtd.keys import Number
    from torchtd.naming import locate
    from torchtd.offline import Fit, evaluate
    from torchtd.store.evaluation_folder import FIGURE, require_free, write_evaluation
    from torchtd.store.files import expanded, out_folder
    from torchtd.store.folder import SUMMARY

    if config["data"] is None or config["gamma"] is None:
        raise InputError("Give the log and its discount: data=FILE gamma=G. See --help.")
    if config["out"]:
        require_free(expanded(config["out"]))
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
    folder = out_folder(config["out"], "evaluate")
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
