"""What each algorithm resolves to on each problem. Run this file to rewrite `defaults.txt`."""

from functools import cache
from pathlib import Path

from torchtd.config.composing import compose_training
from torchtd.config.files import document, options
from torchtd.config.flat import label
from torchtd.defaults.resolving import resolve
from torchtd.errors import InputError

FILE = Path(__file__).with_name("defaults.txt")
CORRIDOR = Path(__file__).parents[1] / "examples/corridor.yaml"
PROBLEMS = {name: f"env={name}" for name in options("env") if name not in ("gym", "custom")} | {
    "file": f"env=file env.file={CORRIDOR}",
    "CartPole-v1": "env=gym env.id=CartPole-v1",
    "FrozenLake-v1": "env=gym env.id=FrozenLake-v1",
}
LEFT_OUT = ("algo.name", "env.name", "env.id", "env.file", "workers", "given", "listed", "batched")


@cache
def composed(words):
    return compose_training([*words.split(), "device=cpu"])


def joined(algo, problem):
    """What Hydra composes for the pair, from one composition of each. That is far quicker."""
    picks = [
        key.split()[1][1:4] for x in document(f"algo/{algo}").get("defaults", [])[:-1] for key in x
    ]
    own = ("algo", *picks)
    of_algo, of_problem = composed(f"algo={algo}"), composed(PROBLEMS[problem])
    config = {key: x for key, x in of_problem.items() if not key.startswith(own)}
    return config | {key: x for key, x in of_algo.items() if key.startswith(own)}


def resolved(algo, problem):
    """The config, or None if the algorithm does not suit the problem."""
    try:
        config = resolve(joined(algo, problem))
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


def pairs():
    """Each algorithm with each problem that it suits."""
    return [line.partition(":")[0].split(" on ") for line in FILE.read_text("utf-8").splitlines()]


if __name__ == "__main__":
    FILE.write_text("".join(f"{x}\n" for algo in options("algo") for x in lines(algo)), "utf-8")
