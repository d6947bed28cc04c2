"""Trains everything that one config describes, into one run folder."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from torchtd.engine import Engine
from torchtd.errors import InputError, unknown
from torchtd.experiment import signals, summary
from torchtd.experiment.board import Board
from torchtd.experiment.chunks import Chunk, divide, runs_that_fit
from torchtd.experiment.collection import Collection
from torchtd.experiment.command_line import Interrupted
from torchtd.experiment.defaults import resolve
from torchtd.experiment.fingerprints import with_digests
from torchtd.experiment.folder import EVENTS, WEIGHTS, RunFolder, new_folder
from torchtd.experiment.forecast import Forecast
from torchtd.experiment.history import History, evaluation_points
from torchtd.experiment.memory import require_memory
from torchtd.experiment.meter import Point
from torchtd.experiment.migrations import FORMAT
from torchtd.experiment.opening import announce
from torchtd.experiment.population import Population
from torchtd.experiment.problems import GYM_SOURCES
from torchtd.experiment.settings import Config, batches, grid, seeds_of

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_EVENTS = 5
_MOST_METRICS = 24
_BYTES_OF_SUMMARY = 3 * 8 * _MOST_METRICS


def train(config: Config, quiet: bool = False) -> RunFolder:
    """Train, resume or extend, and return the folder."""
    folder = RunFolder(config["out"]) if config["out"] else None
    resolved, finished = _compared(config)
    if folder and finished:
        log.info("This run has already finished.")
        return folder
    try:
        with _one_thread():
            job = Job(resolved, must_compile=config["engine"] == "compiled")
            name = f"{config['algo.name']}_{config['env.name']}"
            folder = folder or RunFolder(new_folder(name))
            with signals.stopping_at_once(folder.path) as received, folder.locked():
                folder.require_same(job.config)
                job.run(folder, received, quiet)
            return folder
    except Interrupted as stop:
        if not signals.handled_by_host(stop.signals):
            raise
        return train(config | {"out": stop.out}, quiet)


def is_finished(config: Config) -> bool:
    """Raises if the config is faulty, or if its folder holds another run."""
    return _compared(config)[1]


def _compared(config: Config) -> tuple[Config, bool]:
    """The resolved config, and whether its folder holds that run, finished."""
    GYM_SOURCES.clear()
    folder = RunFolder(config["out"]) if config["out"] else None
    stored = folder.read_config_of_work() if folder else None
    config = with_digests(resolve(config, stored))
    if not folder or not stored:
        return config, False
    folder.require_same(config)
    same_budget = all(config[key] == stored[key] for key in ("steps", "episodes"))
    return config, same_budget and bool(folder.read_results())


class Job:
    """Building one checks it. Its chunks then train in turn, each with a checkpoint of its own."""

    def __init__(self, config: Config, must_compile: bool = False) -> None:
        self.must_compile = must_compile
        self.settings, self.seeds = grid(config), seeds_of(config)
        self.unit = "episodes" if config["episodes"] else "steps"
        runs = len(self.settings) * len(self.seeds)
        require_memory(runs * _BYTES_OF_SUMMARY, f"The summary of {runs:,} runs")
        points = 0 if config["eval_per_decade"] else config[self.unit] / config["eval_every"]
        recorded = (points + 2) * 8 * (2 * len(config["metrics"] or ()) or _MOST_METRICS)
        require_memory(recorded, "One run's metrics", "Use a larger eval_every.")
        self.points, self.batches = evaluation_points(config), batches(self.settings)
        self.populations = [Population([self.settings[i] for i in b]) for b in self.batches]
        each = recorded + max(population.bytes_per_run for population in self.populations)
        largest = max(population.count for population in self.populations)
        most = config["chunk_runs"] or min(runs_that_fit(each, config), largest)
        gym = self.populations[0].problem.gym
        if gym and min(most, largest) > 1 and gym.exclusive:
            most = 1
        require_memory(min(most, largest) * each, f"{most:,} runs", device=config["device"])
        self.config = config | {"chunk_runs": most}
        self.chunks = divide(self.batches, self.seeds, most)
        self._consult_theory()
        if config["metrics"]:
            known = {name for population in self.populations for name in population.metric_names()}
            if missing := [name for name in config["metrics"] if name not in known]:
                raise unknown("metric", missing[0], known)

    def _consult_theory(self) -> None:
        """Each setting's forecast and size of values, which are those of all its seeds."""
        self.scales = np.zeros(len(self.settings))
        self.forecasts: list[Forecast | None] = [None] * len(self.settings)
        for batch, population in zip(self.batches, self.populations, strict=True):
            population.prepare(population.settings, self.seeds)
            errors = population.meters[0]
            self.scales[batch] = getattr(errors, "scale", 0)
            for i, forecast in zip(batch, getattr(errors, "forecasts", ()), strict=False):
                self.forecasts[i] = forecast

    def run(self, folder: RunFolder, received: list[int], quiet: bool) -> None:
        """`received` fills with the signals that ask the job to stop."""
        self.folder, self.received = folder, received
        self._check_checkpoints()
        if not quiet:
            announce(self.settings, self.forecasts)
        if len(self.chunks) > len(self.batches):
            log.info("Training in %d chunks, one after another.", len(self.chunks))
        if stored := folder.read_config_of_work():
            folder.upgrade_weights()
            log.info("Resuming from the checkpoint in %s.", folder.path)
        # The files of a finished budget stay as they are until the new one has finished too.
        self.extending = bool(stored and folder.read_results())
        finished = {self.unit: stored[self.unit]} if stored and self.extending else {}
        folder.write_config(self.config | finished)
        folder.write_status("running")
        self.board = Board(folder.path / EVENTS, self.settings, self.points)
        total, unit = len(self.chunks) * int(self.points[-1]), f" {self.unit}"
        try:
            with tqdm(total=total, unit=unit, unit_scale=True, disable=quiet or None) as self.bar:
                for done, chunk in enumerate(self.chunks):
                    self.bar.update(done * int(self.points[-1]) - self.bar.n)
                    self._complete(chunk)
            self._finish()
        except (Interrupted, InputError):
            with suppress(InputError):
                folder.write_status("interrupted")
            raise
        with signals.noting(received):
            folder.publish()
        self._stop_if_asked()

    def _check_checkpoints(self) -> None:
        least = 0
        for chunk in self.chunks:
            if saved := self.folder.read_checkpoint(chunk.checkpoint):
                self.populations[chunk.batch].require_fit(saved["runs"], saved["format"] < FORMAT)
                counter = "step" if self.unit == "steps" else "episodes"
                reached = max(int(part[counter].max()) for part in saved["runs"]["state"])
                under_way = self.unit == "episodes" and not saved["weights"]
                least = max(least, reached + under_way)
        if self.points[-1] < least:
            raise InputError(
                f"{self.folder.path} has trained past {self.unit}={self.points[-1]}. Give at least "
                f"{self.unit}={least}, or choose another out."
            )

    def _complete(self, chunk: Chunk) -> None:
        saved = self.folder.read_checkpoint(chunk.checkpoint, verify=False)
        history, population = History(self.points, self.config), self.populations[chunk.batch]
        if saved:
            history.restore(saved["history"])
            # A budget's last point is measured in its own way. If that role moves, it is redone.
            if bool(saved["weights"]) != history.complete:
                history.length = min(history.length, len(saved["history"]["points"]) - 1)
        if not history.complete:
            with closing(population):
                population.prepare([self.settings[i] for i in chunk.settings], chunk.seeds)
                population.start(self._engine(saved), saved and saved["runs"])
                del saved
                with signals.noting(self.received):
                    self._train(chunk, history, population)
                    self._save(chunk, history, population)
            self._stop_if_asked()
        self.board.update(chunk, history)

    def _engine(self, saved: dict[str, Any] | None) -> Engine:
        """Compiled runs go on in the blocks that they began in, which keeps every bit."""
        began = saved["runs"]["engine"] if saved else {"compiled": False}
        block = began["block"] if began["compiled"] else self.config["block_runs"]
        compiled = self.config["engine"] == "compiled"
        return Engine(compiled, self.config["workers"], block, required=self.must_compile)

    def _train(self, chunk: Chunk, history: History, population: Population) -> None:
        self.saved_at = self.logged_at = time.monotonic()
        stride, before = 1, self.bar.n
        for point in self.points[history.length :].tolist():
            reached = point == 0
            while not reached:
                self._attend(chunk, history, population)
                began = time.monotonic()
                reached = population.advance(point, stride)
                if time.monotonic() - began > 2 * _SECONDS_BETWEEN_LOOKS:
                    stride = max(stride // 2, 1)
                elif not reached and time.monotonic() - began < _SECONDS_BETWEEN_LOOKS / 2:
                    stride *= 4
                if reached or self.unit == "steps":
                    self.bar.update(before + (point if reached else population.steps) - self.bar.n)
            last = point == self.points[-1]
            wanted = () if last or point == 0 else history.wanted or ()
            history.record(population.measure(Point(point, last, wanted)))

    def _attend(self, chunk: Chunk, history: History, population: Population) -> None:
        """Between stretches of training: write what is due, and stop if asked to."""
        now, stopping = time.monotonic(), bool(self.received)
        if stopping or now - self.saved_at > self.config["checkpoint_seconds"]:
            self._save(chunk, history, population)
            if not self.extending and (stopping or len(self.chunks) == 1):
                Collection(self.folder, self.config, self.chunks, self.points).write_metrics()
            self.saved_at = time.monotonic()
        if stopping or now - self.logged_at > _SECONDS_BETWEEN_EVENTS:
            self.board.update(chunk, history)
            self.logged_at = time.monotonic()
        if stopping:
            self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if self.received:
            raise Interrupted(self.received, str(self.folder.path))

    def _save(self, chunk: Chunk, history: History, population: Population) -> None:
        self.folder.write_tensors(chunk.checkpoint, {
            "history": history.snapshot(),
            "runs": population.snapshot(),
            "weights": population.state_dicts() if history.complete else {},
        })  # fmt: skip

    def _finish(self) -> None:
        whole = Collection(self.folder, self.config, self.chunks, self.points)
        whole.write_metrics(staged=True)
        weights = {"settings": whole.weights(), "wrappers": whole.wrappers()}
        self.folder.write_tensors(WEIGHTS, weights, staged=True)
        self.folder.write_config(self.config, staged=True)
        figures = whole.by_run, whole.ends(), self.scales, self.forecasts
        self.folder.write_summary({
            "status": "finished",
            "engine": "compiled" if whole.compiled() else "eager",
            "block_runs": whole.block(),
            "unit": self.unit,
            "num_seeds": len(self.seeds),
            "initial": summary.initial_figures(whole.by_run["initial"]),
            "settings": summary.summarize(self.settings, *figures),
        }, staged=True)  # fmt: skip


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads inside these small operators only slow them, and would make sums vary."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
