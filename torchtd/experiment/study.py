"""Trains everything that one config describes, into one run folder."""

import logging
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from torchtd.engine import Engine
from torchtd.experiment import summary
from torchtd.experiment.board import Board
from torchtd.experiment.command_line import Interrupted
from torchtd.experiment.defaults import resolve
from torchtd.experiment.folder import (
    CHECKPOINT,
    EVENTS,
    WEIGHTS,
    RunFolder,
    new_folder,
    with_file_digest,
)
from torchtd.experiment.forecast import Forecast
from torchtd.experiment.history import History, evaluation_points
from torchtd.experiment.memory import require_memory
from torchtd.experiment.population import Population
from torchtd.experiment.settings import Config, batches, grid, label

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_EVENTS = 5
_BYTES_PER_POINT = 8 * 24
_SMALLER = "Use fewer settings or seeds, or a larger eval_every."
_ANNOUNCED = {  # Tuned values that are worth a line, unless they are these.
    "optim.lr": None,
    "optim.decay_steps": 0,
    "algo.aux_lr_ratio": 1,
    "algo.lam": 0,
    "algo.n": 1,
    "algo.epsilon": 0,
    "algo.explore_steps": 0,
    "algo.learning_starts": 0,
    "algo.normalize": False,
    "features.name": "own",
}
_GROUPS = ("algo.", "env.", "features.", "net.", "optim.", "eval.")


def train(config: Config, given: Iterable[str] = ()) -> RunFolder:
    """Train, resume or extend, and return the folder. `given` are the keys that the user set."""
    folder = RunFolder(config["out"]) if config["out"] else None
    stored = folder.read_config() if folder else None
    config = with_file_digest(resolve(config, stored))
    if folder and stored:
        folder.require_same(config)
        same_budget = all(config[key] == stored[key] for key in ("steps", "episodes"))
        if same_budget and (folder.read_summary() or {}).get("status") == "finished":
            log.info("This run has already finished.")
            return folder
    with _one_thread():
        study = Study(config)
        folder = folder or RunFolder(new_folder(f"{config['algo.name']}_{config['env.name']}"))
        with folder.locked():
            folder.require_same(config)
            study.run(folder, given)
    return folder


class Study:
    """All settings advance together, from one evaluation point to the next."""

    def __init__(self, config: Config) -> None:
        self.config, self.settings = config, grid(config)
        self.unit = "episodes" if config["episodes"] else "steps"
        budget, every = config[self.unit], config["eval_every"]
        runs = len(self.settings) * config["num_seeds"]
        what, recorded = f"{runs:,} runs", runs * (budget // every + 2) * _BYTES_PER_POINT
        require_memory(recorded, what, _SMALLER)
        self.batches = batches(self.settings)
        self.populations = [Population([self.settings[i] for i in b]) for b in self.batches]
        needed = sum(p.count * p.bytes_per_run for p in self.populations)
        require_memory(needed + recorded, what, _SMALLER, config["device"])
        points = evaluation_points(budget, every)
        self.history = History(points, len(self.settings), config["num_seeds"])
        self.signal: int | None = None

    def run(self, folder: RunFolder, given: Iterable[str]) -> None:
        self.folder, saved = folder, folder.read_tensors(CHECKPOINT)
        for population in self.populations:
            population.prepare()
        self._announce(given)
        self._start(saved)
        del saved
        # In this order, no crash leaves a finished summary beside a config that has grown.
        config = self.config | {"out": str(folder.path)}
        if folder.read_config():
            folder.write_summary({"status": "running"})
        folder.write_config(config)
        folder.write_summary({"status": "running"})
        self.board = Board(folder.path / EVENTS, self.settings, self.history)
        with self._catching_signals():
            self._train()
            self._finish()

    def _start(self, saved: dict[str, Any] | None) -> None:
        wanted = {"compiled": self.config["engine"] == "compiled"}
        for i, population in enumerate(self.populations):
            own = saved and saved["populations"][i]
            engine = Engine(workers=self.config["workers"], **(own["engine"] if own else wanted))
            population.start(engine, own)
        if saved:
            self.history.restore(saved["history"])
            log.info("Resuming from the checkpoint in %s.", self.folder.path)

    def _announce(self, given: Iterable[str]) -> None:
        unread = self.config.keys() - self.settings[0].read
        for key in (key for key in given if key in unread and key.startswith(_GROUPS)):
            log.warning("Note: %s has no effect on this run.", key)
        tuned = [key for key in self.config["chosen"] if key in _ANNOUNCED and key not in unread]
        if shown := [f"{k}={v}" for k in tuned if (v := self.config[k]) != _ANNOUNCED[k]]:
            log.info("Defaults: %s", " ".join(shown))
        forecasts = [(s, f) for s, f in zip(self.settings, self._forecasts(), strict=True) if f]
        if len(forecasts) <= 8:
            for setting, forecast in forecasts:
                log.info("%s: %s.", f"Theory {label(setting.params)}".strip(), forecast.sentence)
        else:
            verdicts = Counter(forecast.stable for _, forecast in forecasts)
            log.info("Theory: %d of %d settings are unstable.", verdicts[False], len(forecasts))

    def _train(self) -> None:
        history, strides = self.history, [1] * len(self.populations)
        self.saved_at = self.logged_at = time.monotonic()
        done = int(history.points[max(history.length - 1, 0)])
        total, unit = int(history.points[-1]), f" {self.unit}"
        with tqdm(total=total, initial=done, unit=unit, unit_scale=True, disable=None) as bar:
            for point in history.points[history.length :].tolist():
                for i, population in enumerate(self.populations):
                    reached = point == 0
                    while not reached:
                        self._attend()
                        began = time.monotonic()
                        reached = population.advance(point, strides[i])
                        if time.monotonic() - began > 2 * _SECONDS_BETWEEN_LOOKS:
                            strides[i] = max(strides[i] // 2, 1)
                        elif not reached and time.monotonic() - began < _SECONDS_BETWEEN_LOOKS / 2:
                            strides[i] *= 4
                        if len(self.populations) == 1 and self.unit == "steps":
                            bar.update(population.steps - bar.n)
                    history.record(self.batches[i], population.measure())
                history.length += 1
                bar.update(point - bar.n)

    def _attend(self) -> None:
        """Between stretches of training: write what is due, and stop if asked to."""
        now = time.monotonic()
        if self.signal or now - self.logged_at > _SECONDS_BETWEEN_EVENTS:
            self.board.update()
            self.logged_at = time.monotonic()
        if self.signal or now - self.saved_at > self.config["checkpoint_seconds"]:
            self._save()
            self.saved_at = time.monotonic()
        if self.signal:
            self.folder.write_summary({"status": "interrupted"})
            raise Interrupted(self.signal, str(self.folder.path))

    def _save(self) -> None:
        populations = [population.snapshot() for population in self.populations]
        history = self.history
        self.folder.write_tensors(
            CHECKPOINT, {"history": history.snapshot(), "populations": populations}
        )
        self.folder.write_metrics(history.points[: history.length], history.metrics())

    def _finish(self) -> None:
        self._save()
        self.board.update()
        weights: list[Any] = [None] * len(self.settings)
        scales = np.zeros(len(self.settings))
        for batch, population in zip(self.batches, self.populations, strict=True):
            learned = {k: w.cpu().contiguous() for k, w in population.weights().items()}
            for rank, i in enumerate(batch):
                weights[i] = {k: w.unflatten(0, (len(batch), -1))[rank] for k, w in learned.items()}
            scales[batch] = getattr(population.meters[0], "scale", 0)
            population.close()
        self.folder.write_tensors(WEIGHTS, {"settings": weights})
        metrics = self.history.metrics()
        compiled = all(population.runs.engine.compiled for population in self.populations)
        self.folder.write_summary({
            "status": "finished",
            "engine": "compiled" if compiled else "eager",
            "unit": self.unit,
            "num_seeds": self.config["num_seeds"],
            "initial": summary.initial_figures(metrics),
            "settings": summary.summarize(self.settings, metrics, scales, self._forecasts()),
        })  # fmt: skip

    def _forecasts(self) -> list[Forecast | None]:
        found: dict[int, Forecast | None] = {}
        for batch, population in zip(self.batches, self.populations, strict=True):
            found |= zip(batch, getattr(population.meters[0], "forecasts", ()), strict=False)
        return [found.get(i) for i in range(len(self.settings))]

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """The first signal asks for a checkpoint and a stop. A second is handled as usual."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()

        def note(number: int, frame: object) -> None:
            self.signal = number
            signal.signal(number, before[number])

        before: dict[int, Any] = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads inside these small operators only slow them, and would make sums vary."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
