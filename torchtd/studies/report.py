"""A report: the comparison of some run folders, as the command and `Results.report` make it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from torchtd import tables
from torchtd.errors import InputError, unknown
from torchtd.keys import ANY_NUMBER, Numbers, flag, names, text
from torchtd.store.files import out_folder
from torchtd.studies import grouping, plots, reporting, tabulation
from torchtd.studies.aggregates import Aggregate, Scale, aggregates
from torchtd.studies.comparison import Comparison
from torchtd.studies.stored import Result

_BIASED = (
    "Note: these scores come from the seeds that chose the settings, which flatters them. "
    "The rerun option scores the best settings on fresh seeds."
)


@dataclass(frozen=True, repr=False)
class Report:
    """A comparison of methods, each at its best setting. `Results.report` makes one.

    Printing it shows its tables and notes, and so does a notebook.

    Attributes:
        path: the folder that holds its tables and figures as files.
    """

    path: Path
    _comparisons: list[Comparison]
    _across: list[Aggregate]

    def curves(self) -> Figure:
        """The learning curve of each method's best setting, with a panel for each problem."""
        return plots.learning_curves(self._comparisons)

    def sensitivity(self) -> Figure:
        """A figure of each method's score at each step size.

        Crosses mark the step sizes at which runs diverged. If no method has several step sizes,
        this raises `InputError`.
        """
        if figure := plots.sensitivity(self._comparisons):
            return figure
        raise InputError("These runs have only one step size. Give optim.lr a list.")

    def tables(self) -> list[tables.Rows]:
        """The tables: best settings, then any paired differences and comparison across problems.

        A table is a list of rows, of which the first is its heading.
        """
        found: list[tables.Rows] = [tabulation.best(self._comparisons)]
        if len(differences := tabulation.differences(self._comparisons)) > 1:
            found.append(differences)
        if self._across:
            found += [tabulation.across_problems(self._across), tabulation.scales(self._across)]
        return found

    def notes(self) -> list[str]:
        """Reasons to doubt the scores, such as a best step size at the edge of its grid."""
        found = [*tabulation.cautions(self._comparisons)]
        if any(c.was_tuned(x) and x not in c.fresh for c in self._comparisons for x in c.methods):
            found.append(_BIASED)
        return found

    def __repr__(self) -> str:
        return "\n\n".join([*map(tables.aligned, self.tables()), *self.notes()])


def make_report(
    results: Iterable[Result],
    *,
    out: str | Path | None,
    metric: str | None,
    score: str,
    by: object,
    rename: Mapping[str, str],
    scale: Mapping[str, Sequence[float]],
    rerun: bool,
    launch: reporting.Launch | None = None,
) -> Report:
    """Compare some results, and write the report's files.

    The keywords are those of `Results.report`. `launch` trains the reruns.
    """
    flag("rerun", rerun)
    if metric is not None:
        text("metric", metric)
    for key, mapping in {"rename": rename, "scale": scale}.items():
        if not isinstance(mapping, Mapping):
            raise InputError(f"{key} must be a dictionary, by name, but is {mapping!r}.")
    problems = grouping.renamed(grouping.problems(results, names("by", by) or ()), rename)
    if strangers := [name for name in scale if name not in problems]:
        raise unknown("problem in scale:", strangers[0], problems)
    scales = {name: _scale(name, ends) for name, ends in scale.items()}
    comparisons = [Comparison(*each, metric, score) for each in problems.items()]
    for c in comparisons:
        _ = c.chosen  # This reads the scores, so a bad metric fails before any writing.
        if (own := scales.get(c.problem)) and c.sign and not c.sign * (own.low - own.high) > 0:
            raise InputError(
                f"In the scale of {c.problem}, the second {c.metric} must be the better one."
            )
    folder = out_folder(out, "report")
    reporting.claim(folder, "report")
    if rerun:
        reporting.rerun(comparisons, folder, launch=launch)
    across = aggregates(comparisons, scales)
    reporting.write_report(comparisons, across, folder)
    return Report(folder, comparisons, across)


def _scale(problem: str, ends: object) -> Scale:
    listed = list(ends) if isinstance(ends, tuple) else ends
    return Scale(*Numbers(ANY_NUMBER, length=2)(f"The scale of {problem}", listed))
