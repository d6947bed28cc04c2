import itertools
import json
import logging
import pickle
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import settings
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchtd import train as command
from torchtd.cli import hydra_app
from torchtd.config import composing
from torchtd.config.composing import TRAINING, compose_training
from torchtd.config.files import GROUPS
from torchtd.config.grid import grid
from torchtd.defaults.resolving import resolve
from torchtd.experiment.population import Population
from torchtd.experiment.process import tune_process

settings.register_profile("quick", max_examples=15, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
tune_process()


@dataclass
class Result:
    path: Path

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def metrics(self):
        with np.load(self.path / "metrics.npz") as stored:
            return dict(stored)

    @property
    def weights(self):
        return torch.load(self.path / "weights.pt", weights_only=True)["settings"]

    def final(self, name):
        """`[settings, seeds]`."""
        return self.metrics[name][..., -1]


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def logged_steps(folder):
    """The steps of each setting's TensorBoard points."""
    boards = {run.name: EventAccumulator(str(run)) for run in (folder / "tensorboard").iterdir()}
    return {k: [e.step for e in b.Reload().Scalars("weight_norm/mean")] for k, b in boards.items()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def train(tmp_path):
    """Runs `python -m torchtd.train` in this process, in a new folder unless given `out`."""
    numbers = itertools.count()

    def run(words, out=None):
        out = out or tmp_path / f"run{next(numbers)}"
        command.main([*words.split(), f"out={out}"])
        return Result(Path(out))

    return run


@cache
def _with_groups(picks):
    with hydra.initialize_config_dir(str(TRAINING.parent)):
        return pickle.dumps(hydra.compose(TRAINING.stem, list(picks)))


@pytest.fixture(autouse=True)
def _quick_composing(request, monkeypatch):
    """Hydra takes as long to compose a config as a small job takes to train. So each choice of
    groups is composed once. The tests of the command itself, and any error, go the usual way."""

    def quick(file, overrides):
        picks = [x for x in overrides if x.lstrip("+").partition("=")[0] in (*GROUPS, "preset")]
        with suppress(Exception):
            assert file == TRAINING
            config = pickle.loads(_with_groups(tuple(picks)))
            values = OverridesParser.create().parse_overrides(
                [x for x in overrides if x not in picks]
            )
            ConfigLoaderImpl._apply_overrides_to_config(values, config)
            return composing.plain(config)
        return usual(file, overrides)

    usual = composing.compose
    if request.module.__name__ not in ("test_command", "test_limits"):
        for module in (composing, hydra_app):
            monkeypatch.setattr(module, "compose", quick)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def population():
    """The runs that a command would train, built but not started."""

    def build(words):
        return Population(grid(resolve(compose_training(words.split()))))

    return build


@pytest.fixture(autouse=True)
def _diagnostics_never_fail(request, caplog):
    """A failure is only logged, so every test that trains looks for one."""
    yield
    if "cannot_be_diagnosed" not in request.node.name:
        assert not [x for x in caplog.get_records("call") if "without diagnostics" in x.message]


@pytest.fixture(autouse=True)
def _log_reaches_caplog():
    logger = logging.getLogger("torchtd")
    logger.handlers, logger.propagate = [logging.NullHandler()], True
    logger.setLevel(logging.INFO)
