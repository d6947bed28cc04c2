"""Trains everything that one config describes, into one run folder."""

import logging
import time
from contextlib import closing, suppress
from typing import Any

import numpy as np
import torch

from torchtd.building.fingerprints import with_digests
from torchtd.config.flat import Config, title
from torchtd.config.grid import batches, grid
from torchtd.config.schema import has_effect
from torchtd.defaults.resolving import resolve
from torchtd.engine import Engine
from torchtd.errors import InputError, Interrupted, unknown
from torchtd.experiment import signals
from torchtd.experiment.opening import announce
from torchtd.experiment.population import Population
from torchtd.experiment.process import one_thread
from torchtd.experiment.progress import Progress
from torchtd.meters.base import About, Point
from torchtd.meters.forecast import Forecast
from torchtd.meters.value_error import METRICS
from torchtd.naming import metric_name
from torchtd.resources import require_memory
from torchtd.store import summary
from torchtd.store.board import Board
from torchtd.store.chunks import Chunk, divide, runs_that_fit
from torchtd.store.collection import Collection
from torchtd.store.diagnostics import DIAGNOSTICS
from torchtd.store.files import folder_name, new_folder
from torchtd.store.folder import EVENTS, WEIGHTS, RunFolder
from torchtd.store.history import History, evaluation_points
from torchtd.store.migrations import FORMAT
from torchtd.store.statistics import mean_of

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
        with one_thread():
            job = Job(resolved, must_compile=config["engine"] == "compiled")
            name = folder_name(f"{title(resolved, 'algo')}_{title(resolved, 'env')}")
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
    folder = RunFolder(config["out"]) if config["out"] else None
    stored = folder.read_config_of_work() if folder else None
    config = with_digests(resolve(config, stored))
    if not folder or not stored:
        return config, False
    folder.require_same(config)
    same_budget = all(config[key] == stored[key] for key in ("steps", "episodes"))
    return config, same_budget and bool(folder.read_results())


class Job:
    """All the runs of one config, divided into chunks that fit in memory.

    Building a job checks it. `run` then trains the chunks in turn, each with its own checkpoint.
    """

    def __init__(self, config: Config, must_compile: bool = False) -> None:
        self.must_compile, self.settings = must_compile, grid(config)
        self.first = first = self.settings[0]
        self.seeds, self.unit = first.seeds, first.unit
        self.wanted = [*map(metric_name, first.metrics or ())]
        runs = len(self.settings) * len(self.seeds)
        require_memory(runs * _BYTES_OF_SUMMARY, f"The summary of {runs:,} runs")
        points = 0 if first.eval_per_decade else first[self.unit] / first.eval_every
        recorded = (points + 2) * 8 * (2 * len(self.wanted) or _MOST_METRICS)
        require_memory(recorded, "One run's metrics", "Use a larger eval_every.")
        self.points, self.batches = evaluation_points(first), batches(self.settings)
        self.populations = [Population([self.settings[i] for i in b]) for b in self.batches]
        most = self._runs_in_a_chunk(recorded + max(x.bytes_per_run for x in self.populations))
        self.config = config | {"chunk_runs": most}
        self.chunks = divide(self.batches, self.seeds, most)
        self._consult_meters()
        if self.wanted:
            known = {name for population in self.populations for name in population.metric_names()}
            if missing := [name for name in self.wanted if name not in known]:
                if missing[0] in METRICS and self.notes:
                    raise InputError(" ".join(self.notes))
                if missing[0] in self.about or missing[0] in METRICS:
                    others = ", ".join(sorted(known))
                    raise InputError(f"These runs have no {missing[0]}. They have: {others}.")
                raise unknown("metric", missing[0], known)

    def _runs_in_a_chunk(self, bytes_per_run: float) -> int:
        largest, gym = max(x.count for x in self.populations), self.populations[0].problem.gym
        most = self.first.chunk_runs or min(runs_that_fit(bytes_per_run, self.first), largest)
        if gym and min(most, largest) > 1 and gym.exclusive:
            most = 1
        needed = min(most, largest) * bytes_per_run
        require_memory(needed, f"{most:,} runs", device=self.first.device)
        return most

    def _consult_meters(self) -> None:
        """Collect the metrics' descriptions, and each setting's forecast and scale of values."""
        self.about = {name: About(x.label, None, -1) for name, x in DIAGNOSTICS.items()}
        self.notes: dict[str, None] = {}
        self.scales = np.zeros(len(self.settings))
        self.forecasts: list[Forecast | None] = [None] * len(self.settings)
        for batch, population in zip(self.batches, self.populations, strict=True):
            population.prepare(population.settings, self.seeds)
            for meter in population.meters:
                self.about |= meter.about
                self.notes |= dict.fromkeys(meter.notes)
            self.scales[batch] = population.meters[0].scale
            for i, forecast in zip(batch, population.meters[0].forecasts, strict=False):
                self.forecasts[i] = forecast

    def run(self, folder: RunFolder, received: list[int], quiet: bool) -> None:
        """Train every chunk and write the results. Signals to stop arrive in `received`."""
        self.folder, self.received = folder, received
        self._check_checkpoints()
        facts = [population.assembly.facts for population in self.populations]
        if not quiet:
            announce(self.settings, facts, self.forecasts)
            for note in self.notes:
                log.info("%s", note)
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
        shown = [key for key in self.config if any(has_effect(key, each) for each in facts)]
        self.board = Board(folder.path / EVENTS, self.settings, self.points, shown)
        self.progress = Progress(len(self.chunks) * int(self.points[-1]), self.unit, quiet)
        try:
            with closing(self.progress):
                for done, chunk in enumerate(self.chunks):
                    self._complete(chunk, done * int(self.points[-1]))
            self._finish()
        except (Interrupted, InputError):
            with suppress(InputError):
                folder.write_status("interrupted")
            raise
        with signals.noting(received):
            folder.publish()
        self._stop_if_asked()
        if self.first.diagnostics.pictures and not quiet:
            from torchtd.experiment.illustrating import pictures  # Matplotlib is slow to import.

            self.board.add_pictures(pictures(folder.path, self.first))

    def _check_checkpoints(self) -> None:
        least = 0
        for chunk in self.chunks:
            if saved := self.folder.read_checkpoint(chunk.checkpoint):
                self.populations[chunk.batch].require_fit(saved["runs"], saved["format"] < FORMAT)
                counter = "step" if self.unit == "steps" else "episodes"
                reached = max(int(part[counter].max()) for part in saved["runs"]["state"])
                together = self.first.num_envs
                if self.unit == "steps":
                    least = max(least, reached * together)
                else:  # Episodes that end in one step can carry a run past its budget.
                    least = max(least, reached - together + 1 + (not saved["weights"]))
        if self.points[-1] < least:
            raise InputError(
                f"{self.folder.path} has trained past {self.unit}={self.points[-1]}. Give at least "
                f"{self.unit}={least}, or choose another out."
            )

    def _complete(self, chunk: Chunk, before: int) -> None:
        """Train a chunk to the end of the budget. `before` is the earlier chunks' progress."""
        saved = self.folder.read_checkpoint(chunk.checkpoint, verify=False)
        history, population = self._blank_history(), self.populations[chunk.batch]
        if saved:
            history.restore(saved["history"])
            # A budget's last point is measured more fully than the others. So the latest saved
            # point is measured again if a new budget makes it the last, or no longer the last.
            if bool(saved["weights"]) != history.complete:
                history.length = min(history.length, len(saved["history"]["points"]) - 1)
        if not history.complete:
            with closing(population):
                population.prepare([self.settings[i] for i in chunk.settings], chunk.seeds)
                self.progress.preparing(before, self.first.engine == "compiled")
                population.start(self._engine(saved), saved and saved["runs"])
                del saved
                with signals.noting(self.received):
                    self._train(chunk, history, population, before)
                    self._save(chunk, history, population)
            self._stop_if_asked()
        self.board.update(chunk, history)

    def _blank_history(self) -> History:
        return History(self.points, self.first.dtype, self.wanted)

    def _collection(self) -> Collection:
        return Collection(self.folder, self.first, self.chunks, self._blank_history())

    def _engine(self, saved: dict[str, Any] | None) -> Engine:
        """The engine for a chunk.

        Compiled runs resume with the block size that they began with, so that their results stay
        the same to the last bit.
        """
        began = saved["runs"]["engine"] if saved else {"compiled": False}
        block = began["block"] if began["compiled"] else self.first.block_runs
        compiled = self.first.engine == "compiled"
        return Engine(compiled, self.first.workers, block, required=self.must_compile)

    def _train(self, chunk: Chunk, history: History, population: Population, before: int) -> None:
        self.saved_at = self.logged_at = time.monotonic()
        stride, previous = 1, int(self.points[max(history.length - 1, 0)])
        self.progress.training(before + (population.steps if self.unit == "steps" else previous))
        self.timed = time.monotonic(), population.steps
        for point in self.points[history.length :].tolist():
            reached = point == 0
            while not reached:
                self._attend(chunk, history, population)
                began = time.monotonic()
                reached = population.advance(point, stride, previous)
                if time.monotonic() - began > 2 * _SECONDS_BETWEEN_LOOKS:
                    stride = max(stride // 2, 1)
                elif not reached and time.monotonic() - began < _SECONDS_BETWEEN_LOOKS / 2:
                    stride *= 4
                if reached or self.unit == "steps":
                    self.progress.reach(before + (point if reached else population.steps))
            self._measure(chunk, history, population, point, previous)
            previous = point

    def _measure(
        self, chunk: Chunk, history: History, population: Population, point: int, previous: int
    ) -> None:
        last, sampler = point == self.points[-1], population.sampler
        wanted = () if last or point == 0 else history.wanted or ()
        measured = population.measure(Point(point, last, wanted))
        history.for_the_board.pop(history.length, None)
        if sampler and (last or sampler.is_due(point, previous)):
            measured |= population.diagnose()
        if "quantiles" in measured:
            (began, steps), self.timed = self.timed, (time.monotonic(), population.steps)
            rate = population.runs.count * (population.steps - steps) / (self.timed[0] - began)
            first_runs = torch.from_numpy(measured.pop("quantiles")[:: len(chunk.seeds)].copy())
            history.for_the_board[history.length] = {"quantiles": first_runs, "rate": rate}
        history.record(measured)
        if self.progress.is_shown and history.names:
            main = max(history.names, key=lambda x: self.about.get(x, About(x)).priority)
            mean = mean_of(main, history.metric(main, [-1])[:, 0], 0)
            self.progress.latest = f"{main} {mean:.4g}"

    def _attend(self, chunk: Chunk, history: History, population: Population) -> None:
        """Between stretches of training: write what is due, and stop if asked to."""
        now, stopping = time.monotonic(), bool(self.received)
        if stopping or now - self.saved_at > self.first.checkpoint_seconds:
            self._save(chunk, history, population)
            if not self.extending and (stopping or len(self.chunks) == 1):
                self._collection().write_metrics()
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
        whole = self._collection()
        whole.write_metrics(staged=True)
        weights = {"settings": whole.weights(), "wrappers": whole.wrappers()}
        self.folder.write_tensors(WEIGHTS, weights, staged=True)
        self.folder.write_config(self.config, staged=True)
        figures = whole.by_run, whole.ends(), self.scales, self.forecasts
        entries = summary.summarize(self.settings, *figures)
        whole.add_divergences(entries)
        self.folder.write_summary({
            "status": "finished",
            "engine": "compiled" if whole.compiled() else "eager",
            "block_runs": whole.block(),
            "unit": self.unit,
            "num_seeds": len(self.seeds),
            "metrics": {k: self.about.get(k, About(k))._asdict() for k in whole.by_run["initial"]},
            "initial": summary.initial_figures(whole.by_run["initial"]),
            "settings": entries,
        }, staged=True)  # fmt: skip
