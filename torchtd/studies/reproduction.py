"""Runs a study, draws it, and sets the published figures beside ours."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib.figure import Figure

from torchtd.config.composing import compose_training
from torchtd.config.flat import Config
from torchtd.config.schema import trainer_keys
from torchtd.defaults.resolving import keys_taken, resolve
from torchtd.errors import InputError, unknown
from torchtd.naming import locate
from torchtd.store.files import folder_name
from torchtd.studies import grouping, plots, pool, reporting, tabulation
from torchtd.studies.aggregates import aggregates
from torchtd.studies.comparison import SCORES, Comparison, full_name
from torchtd.studies.stored import Result
from torchtd.studies.study import Study
from torchtd.tables import Precise, aligned

type Drawing = tuple[Figure, dict[str, float]]
"""What a study's own function returns: its figure, and the values that it shows, by name."""


def reproduce(
    study: Study, out: Path, overrides: list[str], launch: reporting.Launch | None = None
) -> str:
    """Run a study, write its files to `out`, and return the text to print.

    `overrides` apply to every job. `launch` trains the jobs, which by default share this machine's
    cores.
    """
    draw = _drawing(study)
    jobs = configs(study, out, overrides)
    reporting.claim(out, "study")
    (launch or pool.train_all)({full_name(*key): config for key, config in jobs.items()}, out)
    by_metric: dict[str | None, list[Comparison]] = {}
    for problem, panel in study.problems.items():
        methods: grouping.Methods = {}
        for method in panel.methods:
            methods |= grouping.named(method, Result(jobs[problem, method]["out"]), panel.by)
        for metric in panel.metric or (None,):
            c = Comparison(problem, methods, metric, panel.score)
            if several := len(panel.metric) > 1:
                c.problem = f"{problem}: {c.label}"
            by_metric.setdefault(metric if several else None, []).append(c)
    comparisons = [c for each in by_metric.values() for c in each]
    if study.rerun:
        reporting.rerun(comparisons, out, study.fresh_seeds, launch)

    parts = [study.title]
    if comparisons:
        reporting.write_report(comparisons, aggregates(comparisons, {}), out)
        parts.append(aligned(tabulation.best(comparisons)))
        parts.append("\n".join(tabulation.cautions(comparisons)))
    figure, values = draw(comparisons)
    plots.save(figure, out / "figure")
    if study.published or values:
        table = _beside(study, comparisons, values)
        reporting.write_table(table, out / "published")
        parts.append(aligned(table))
    parts += [study.source, f"The figure is {out / 'figure.png'}, beside its PDF and the tables."]
    return "\n\n".join(part.strip("\n") for part in parts if part)


def configs(study: Study, out: Path, overrides: list[str]) -> dict[tuple[str, str], Config]:
    jobs: dict[tuple[str, str], Config] = {}
    for problem, panel in study.problems.items():
        if panel.score not in SCORES:
            raise unknown("score", panel.score, SCORES)
        for method in panel.methods:
            with _naming(problem, method):
                config = compose_training([*study.overrides(problem, method), *overrides])
            folder = out.joinpath(*(folder_name(name) for name in (problem, method) if name))
            jobs[problem, method] = config | {"out": str(folder)}
    # A key that is given to many jobs is accepted if any of them takes it. But a key in a method's
    # own overrides must be taken by that method.
    of_parts = any(key not in trainer_keys() for job in jobs.values() for key in job["given"])
    taken = keys_taken(list(jobs.values())) if of_parts else []
    for problem, panel in study.problems.items():
        resolved = []
        for method, words in panel.methods.items():
            own = re.findall(r"([\w.]+)=", words)
            jobs[problem, method]["spare"] += [key for key in taken if key not in own]
            with _naming(problem, method):
                resolved.append(resolve(jobs[problem, method]))
        _require_one_problem(problem, resolved, panel.by)
    return jobs


@contextmanager
def _naming(problem: str, method: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{full_name(problem, method)}: {error}") from error


def _require_one_problem(problem: str, configs: list[Config], by: list[str]) -> None:
    """Refuse methods or settings that differ in their problem or their budget.

    Otherwise the one with the easiest problem would pass for the best.
    """
    where = f" of {problem}" if problem else ""
    for config in configs:
        for key in config["listed"]:
            if key.startswith("env.") and key not in by:
                raise InputError(f"{key} cannot be tuned. Make a problem of each of its values.")
    for key in (
        "env.name",
        "task",
        "steps",
        "episodes",
        *(k for k in configs[0] if k[:4] == "env."),
    ):
        # Differential methods have no discount to agree on.
        sharing = [c for c in configs if key != "env.gamma" or not c["algo.differential"]]
        values = {str(c.get(key, grouping.task(c))) for c in sharing}
        if len(values) > 1 and key not in by:
            listed = " and ".join(sorted(values))
            raise InputError(f"The methods{where} must share one {key}, but have {listed}.")


def _drawing(study: Study) -> Callable[[list[Comparison]], Drawing]:
    if study.figure not in ("curves", "sensitivity"):
        function: Callable[[list[Comparison]], Drawing] = locate("figure", study.figure)
        return function
    for panel in study.problems.values():
        try:
            Figure().add_subplot().set(**panel.axes)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"Cannot use axes={panel.axes}: {error}") from error

    def draw(comparisons: list[Comparison]) -> Drawing:
        figure = plots.sensitivity(comparisons) if study.figure == "sensitivity" else None
        figure = figure or plots.learning_curves(comparisons)
        panels = {plots.plain(name): panel for name, panel in study.problems.items()}
        for axes in figure.axes:
            title = axes.get_title()
            axes.set(**panels[title if title in panels else title.rpartition(": ")[0]].axes)
        return figure, {}

    return draw


def _beside(
    study: Study, comparisons: list[Comparison], values: dict[str, float]
) -> tabulation.Table:
    scores = {
        c.name(method): float(c.interval(entry).mean)
        for c in comparisons
        for method, entry in c.reported.items()
    }
    ours = scores | values
    if strangers := [name for name in study.published if name not in ours]:
        raise unknown("name in published:", strangers[0], ours)
    rows: tabulation.Table = [["", "ours", "published"]]
    for name in values | study.published:
        theirs = study.published.get(name)
        digits = 4
        if isinstance(theirs, float):  # Show ours to as many digits as were published.
            digits = max(len(str(theirs).lstrip("-0.").replace(".", "")), digits)
            theirs = Precise(theirs, digits)
        rows.append([name, Precise(ours[name], digits), theirs])
    return rows
