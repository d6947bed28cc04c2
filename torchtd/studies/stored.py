"""What run folders hold, as arrays or as a tidy data frame."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from torchtd.arrays import Array
from torchtd.config.flat import Config, title
from torchtd.config.grid import grid
from torchtd.errors import InputError, unknown
from torchtd.experiment.process import as_keyboard_interrupt, borrowed
from torchtd.naming import metric_name
from torchtd.resources import require_memory
from torchtd.store.files import expanded
from torchtd.store.folder import CONFIG, SUMMARY, RunFolder

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from torchtd.building.trained import Agent
    from torchtd.pictures.episode import Animation
    from torchtd.studies.report import Report

log = logging.getLogger(__name__)


class Result:
    """The results of one finished run folder.

    `result["rmsve"]` reads a metric, as an array `[settings, seeds, points]`. In the methods,
    `setting` is a position in `settings`, and `seed` is one of `seeds`, by default the first.

    Attributes:
        path: the run folder.
        config: the job's config, by dotted keys.
        summary: the content of summary.json.
        seeds: the seeds that each setting was trained with.
        settings: for each setting, the values of the keys that were given as lists.
        defaults: for each setting, the values of the keys whose defaults differ between settings.
    """

    def __init__(self, path: str | Path) -> None:
        self.folder = RunFolder(path)
        config, summary = self.folder.read_config(), self.folder.read_results()
        if not config or not summary:
            raise InputError(f"{path} holds no finished run.")
        self.path, self.config, self.summary = self.folder.path, config, summary
        self.settings: list[Config] = [entry["params"] for entry in summary["settings"]]
        self.defaults: list[Config] = config.get("per_setting") or [{}] * len(self.settings)
        self.seeds = config["seed"] + np.arange(config["num_seeds"])

    def config_of(self, setting: int) -> Config:
        """The config of one setting alone."""
        of_grid = ("per_setting", "listed", "batched")
        shared = {key: value for key, value in self.config.items() if key not in of_grid}
        return shared | self.defaults[setting] | self.settings[setting]

    def __repr__(self) -> str:
        return f"Result({str(self.path)!r})"

    def __getitem__(self, metric: str) -> Array:
        return self.folder.read_metric(self.stored_name(metric))

    def stored_name(self, metric: str) -> str:
        """The name under which a metric is stored.

        A metric of your own may also be asked for by the name of its class.
        """
        if (name := metric_name(metric)) not in self.metrics:
            raise unknown(f"metric in {self.path}:", metric, self.metrics)
        return name

    def agent(self, setting: int = 0, seed: int | None = None) -> "Agent":
        """One run's trained agent, as `torchtd.load` gives it."""
        from torchtd.building.trained import load

        return load(self.path, setting, seed)

    def plot(self, metric: str | None = None) -> "Figure":
        """Each setting's learning curve: the mean over seeds, with its 95% band."""
        from torchtd.studies import plots

        return plots.each_setting(self, metric)

    def plot_values(self, setting: int = 0, seed: int | None = None) -> "Figure":
        """One run's learned values against the true ones, where those are known."""
        from torchtd.pictures.values import against_true

        agent = self.agent(setting, seed)
        return against_true(agent, grid(self.folder.with_own_problem(self.config))[setting])

    def plot_surface(self, setting: int = 0, seed: int | None = None) -> "Figure":
        """One run's values and greedy policy, over a two-dimensional task or a maze."""
        from torchtd.pictures.values import surface

        return surface(self.agent(setting, seed))

    def animate(
        self, setting: int = 0, seed: int | None = None, *, episode: int = 0, steps: int = 500
    ) -> "Animation":
        """An animation of a greedy episode of one run's agent, cut off after `steps` steps.

        `episode` seeds the episode, so that each number plays a different one.
        """
        from torchtd.pictures.episode import animate

        return animate(self.agent(setting, seed), episode, steps)

    @cached_property
    def metrics(self) -> list[str]:
        """The names of the metrics that the folder holds."""
        return self.folder.metric_names()

    @cached_property
    def step(self) -> Array:
        """The evaluation points, in steps or episodes."""
        return self.folder.read_metric("step")

    @cached_property
    def diverged(self) -> Array:
        """Whether each run diverged, `[settings, seeds]`."""
        return np.array(
            [np.isin(self.seeds, s["diverged_seeds"]) for s in self.summary["settings"]]
        )

    def frame(self, metrics: Iterable[str] | None = None) -> "pl.DataFrame":
        """The results as a Polars data frame, with a row for each setting, seed and point.

        It has a column for each key that was given as a list, and for each of `metrics`, which by
        default are all.
        """
        import polars as pl

        names = (
            self.metrics
            if metrics is None
            else [metrics]
            if isinstance(metrics, str)
            else [*metrics]
        )
        rows = self.diverged.size * len(self.step)
        require_memory(
            16 * rows * (len(names) + 12), f"A frame of {rows:,} rows", "Name fewer metrics."
        )
        groups = {name: title(self.config, name) for name in ("algo", "env")}
        groups["net"] = self.config["net.name"]
        about = (
            {"folder": str(self.path)} | groups | {"setting": i} | self.defaults[i] | params
            for i, params in enumerate(self.settings)
        )
        runs = pl.DataFrame(list(about)).join(
            pl.DataFrame({"seed": self.seeds}), how="cross", maintain_order="left_right"
        )
        runs = runs.with_columns(diverged=self.diverged.ravel())
        points = runs.join(
            pl.DataFrame({"step": self.step}), how="cross", maintain_order="left_right"
        )
        return points.with_columns(pl.Series(name, self[name].ravel()) for name in names)


class Results(list[Result]):
    """A list of `Result`s, one for each finished run folder that `results` found.

    Those below one folder come in the order of their paths.
    """

    def report(
        self,
        out: str | Path | None = None,
        *,
        metric: str | None = None,
        score: Literal["average", "final"] = "average",
        by: Sequence[str] = (),
        rename: Mapping[str, str] | None = None,
        scale: Mapping[str, tuple[float, float]] | None = None,
        rerun: bool = False,
    ) -> "Report":
        """Compare these runs, as `python -m torchtd.report` does.

        Args:
            out: the folder for the tables and figures. By default it is a new one under runs/.
            metric: what to judge by. By default that is a return in control, and else `rmsve`.
            score: whether a run's score is the metric's average or its final value.
            by: keys whose values count as methods of their own, and are not tuned.
            rename: new names for methods and problems.
            scale: for each problem, the scores that count as 0 and 1 across problems.
            rerun: train each best setting again on fresh seeds, and report those. That happens in
                this process, so it works with classes from a notebook too.
        """
        from torchtd.studies.report import make_report

        return make_report(
            self,
            out=out,
            metric=metric,
            score=score,
            by=list(by) if isinstance(by, tuple) else by,
            rename=rename or {},
            scale=scale or {},
            rerun=rerun,
            launch=_train_here,
        )

    def arrays(self, metric: str) -> dict[str, Array]:
        """One metric of every folder, as arrays `[settings, seeds, points]` keyed by path."""
        return {str(result.path): result[metric] for result in self}

    def frame(self, metrics: Iterable[str] | None = None) -> "pl.DataFrame":
        """Every `Result.frame` in one, with a column for each key that differs between folders."""
        import polars as pl

        names = metrics if metrics is None or isinstance(metrics, str) else [*metrics]
        keys = {
            key: None for result in self for key in result.config if "." in key or key in _TELLING
        }
        differing = [k for k in keys if len({repr(r.config.get(k)) for r in self}) > 1]
        frames = []
        for result in self:
            own = {
                key: result.config.get(key)
                for key in differing
                if key not in result.settings[0] | result.defaults[0]
            }
            columns = {
                k: pl.lit(str(x) if isinstance(x, list | dict) else x)
                for k, x in own.items()
                if k not in _IN_EVERY_FRAME
            }
            frames.append(result.frame(names).with_columns(**columns))
        return pl.concat(frames, how="diagonal_relaxed")


_TELLING = ("steps", "episodes", "updates", "dtype", "num_envs")
_IN_EVERY_FRAME = ("algo.name", "env.name", "net.name")


def _train_here(jobs: dict[str, Config], out: Path) -> None:
    from torchtd.experiment.job import train  # This imports torch, which a report can do without.

    with borrowed(), as_keyboard_interrupt(str(out)):
        for job in jobs.values():
            train(job, quiet=True)


def results(*folders: str | Path | Result) -> Results:
    """Load run folders, or folders of them such as a multirun's. A `Result` stands for its folder.

    A run folder that is unfinished or unreadable is left out, with a warning.
    """
    found: dict[Path, Result] = {}
    for folder in folders:
        if not isinstance(folder, str | os.PathLike | Result):
            raise InputError(f"Give each folder as an argument of its own, and not {folder!r}.")
        top = folder.path if isinstance(folder, Result) else expanded(folder)
        if not top.is_dir():
            raise InputError(f"{top} is not a folder.")
        own = {}
        for path in _run_folders(top):
            try:
                own[path.resolve()] = Result(path)
            except InputError as error:
                log.warning("Leaving out a folder: %s", error)
        if not own:
            raise InputError(f"{top} holds no finished run.")
        found = found | own
    if not found:
        raise InputError("Name at least one run folder.")
    return Results(found.values())


def _run_folders(top: Path) -> Iterator[Path]:
    seen = set()
    for folder, below, files in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if name != "tensorboard" and name[0] != ".")
        if CONFIG in files and SUMMARY in files:
            yield Path(folder)
