"""Training and checking from Python."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from torchtd import checker
from torchtd.building.arguments import config_of
from torchtd.experiment.job import train
from torchtd.experiment.process import as_keyboard_interrupt, borrowed
from torchtd.store.summary import divergences
from torchtd.studies.stored import Result

log = logging.getLogger(__name__)

type Choice = str | Mapping[str, Any] | object
"""One of a group's options, a dictionary of the group's keys, or a part of your own."""


class Arguments(TypedDict, total=False):
    """The keys of `python -m torchtd.train`, which conf/config.yaml explains."""

    algo: Choice
    env: Choice
    net: Choice
    features: Choice
    optim: Choice
    preset: str
    steps: int | float | None
    episodes: int | float | None
    eval_every: int | float
    eval_per_decade: int | None
    metrics: Sequence[object] | None
    seed: int
    num_seeds: int
    num_envs: int
    updates: Literal["sampled", "expected"]
    device: Literal["auto", "cpu", "cuda"]
    dtype: Literal["auto", "float32", "float64"]
    engine: Literal["auto", "eager", "compiled"]
    workers: int
    chunk_runs: int | None
    block_runs: int | None
    out: str | Path | None
    checkpoint_seconds: float
    eval: Mapping[str, Any]
    diagnostics: Mapping[str, Any]
    divergence: Mapping[str, Any]


def run(**arguments: Unpack[Arguments]) -> Result:
    """Train, resume or extend, as `python -m torchtd.train` does.

    A string picks a group's option, a dictionary gives its keys, and a class or an object stands
    for a part of your own. A list for a number makes a grid::

        run(algo={"name": "td", "rule": Mine, "mix": [0, 0.5]}, env=Puddle(), num_seeds=100)

    Raises:
        InputError: names what is wrong with the arguments, or with a part.
        KeyboardInterrupt: after the work so far has been saved. The message names the folder.
    """
    with borrowed(), as_keyboard_interrupt():
        result = Result(train(config_of(arguments)).path)
        for account in divergences(result.summary):
            log.warning("%s", account)
    return result


def check(part: object = None, /, **arguments: Unpack[Arguments]) -> None:
    """Raise an `InputError` unless a part behaves as the trainer needs it to.

    It tries a few steps for their shapes, then compares a batch of runs with each alone, a resumed
    run with an unbroken one, and compiled steps with eager ones. `engine="eager"` skips the C++
    compiler, which takes most of the time.

    Args:
        part: a rule, optimizer, problem, features, network or metric. It is tried on a small
            problem, unless the `arguments`, which are those of `run`, name another.
    """
    with borrowed():
        checker.check(config_of(checker.trial_of(part, arguments)))
