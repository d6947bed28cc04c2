"""What each algorithm resolves to on each problem. Run this file to rewrite `defaults.txt`."""

from pathlib import Path

from torchtd.errors import InputError
from torchtd.experiment.command_line import compose_training, options
from torchtd.experiment.defaults import resolve
from torchtd.experiment.problems import make_problem
from torchtd.experiment.settings import flatten, grid, label
from torchtd.experiment.suitability import check_suitable

FILE = Path(__file__).with_name("defaults.txt")
CORRIDOR = Path(__file__).parents[1] / "examples/corridor.yaml"
PROBLEMS = {name: f"env={name}" for name in options("env") if name != "gym"} | {
    "file": f"env=file env.file={CORRIDOR}",
    "CartPole-v1": "env=gym env.id=CartPole-v1",
    "FrozenLake-v1": "env=gym env.id=FrozenLake-v1",
}
LEFT_OUT = ("algo.name", "env.name", "env.id", "env.file", "workers", "chosen")


def resolved(algo, problem):
    """The config, or None if the algorithm does not suit the problem."""
    words = [f"algo={algo}", *PROBLEMS[problem].split(), "device=cpu"]
    try:
        config = resolve(flatten(compose_training(words)))
        (setting,) = grid(config)
        check_suitable(setting, make_problem(setting))
    except InputError:
        return None
    return {key: value for key, value in sorted(config.items()) if key not in LEFT_OUT}


def lines(algo):
    """An algorithm's first line has every key. Its others have what differs from the first."""
    first = {}
    for problem in PROBLEMS:
        if config := resolved(algo, problem):
            own = {key: x for key, x in config.items() if key not in first or first[key] != x}
            first = first or config
            yield f"{algo} on {problem}: {label(own)}".strip()


if __name__ == "__main__":
    FILE.write_text("".join(f"{x}\n" for algo in options("algo") for x in lines(algo)), "utf-8")
