"""From a log to estimates."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtd.errors import InputError
from torchtd.offline.columns import Renames, abridged, as_list, expected_names
from torchtd.offline.estimators import Estimate, Sampling, Terms, with_interval
from torchtd.offline.files import read_file, read_folder
from torchtd.offline.fitted import Fit
from torchtd.offline.fitted_estimates import fitted_estimates
from torchtd.offline.frames import from_arrays, from_frame
from torchtd.offline.log import Log
from torchtd.offline.minari_logs import is_minari, read_minari
from torchtd.offline.nesting import unnested
from torchtd.offline.policies import as_policy
from torchtd.offline.reading import read_log
from torchtd.offline.support import allowing_for, never_taken, percent, weight_lost
from torchtd.offline.table import Sheet, Table

SAMPLING = ("ordinary", "weighted", "per_decision", "weighted_per_decision")
_TRUSTED_FROM = 100


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found: the estimates, and how far to trust them. It prints as a table.

    An episode's *weight* is the product of the importance ratios of its steps.

    Attributes:
        episodes: the number of episodes in the log.
        steps: the number of steps in the log.
        gamma: the discount that was used.
        effective_sample_size: (ΣW)² / ΣW², over the episodes' weights W.
        largest_weight_share: the largest share of the total weight that one episode has, or None if
            no episode has any weight.
        estimates: an `Estimate` under each of the names `ordinary`, `weighted`, `per_decision` and
            `weighted_per_decision`. If action values could be fitted, `fitted` and `doubly_robust`
            are there too.
        notes: reasons for caution, in words.
        curves: each importance-sampling estimate on growing random subsets of the episodes.
            `curves["episodes"]` holds the subsets' sizes.
        unseen_share: the target policy's discounted chance of doing what the log never shows.
        unread_columns: the log's columns that played no part.
    """

    episodes: int
    steps: int
    gamma: float
    effective_sample_size: float
    largest_weight_share: float | None
    estimates: dict[str, Estimate]
    notes: list[str]
    curves: dict[str, list[Any]]
    unseen_share: float
    unread_columns: list[str] = field(compare=False)

    def __str__(self) -> str:
        lines = [f"{'':23}{'value':>12}   95% interval"]
        for name, e in self.estimates.items():
            if e.value is None:
                lines.append(f"{name:23}{e.reason}")
            else:
                lines.append(
                    f"{name:23}{e.value:12.5g}   {e.reason or f'{e.low:.5g} to {e.high:.5g}'}"
                )
        counts = f"{self.episodes:,} episodes, {self.steps:,} steps"
        lines.append(f"{counts}, effective sample size {self.effective_sample_size:,.1f}.")
        if self.largest_weight_share is not None:
            lines[-1] += f" The largest episode has {self.largest_weight_share:.2%} of the weight."
        if self.unseen_share:
            lines.append(
                f"The log never shows {percent(self.unseen_share)} of what the target policy does. "
                "No value or interval above includes that part."
            )
        if self.unread_columns:
            lines.append(f"Columns not read: {abridged(self.unread_columns)}.")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def evaluate(
    data: Any,
    gamma: float,
    *,
    target: Any = None,
    behavior: Any = None,
    columns: Renames | None = None,
    ignore: str | Sequence[str] = (),
    one_step_episodes: bool = False,
    first_action: int | None = None,
    fit: Fit | None = Fit(),  # noqa: B008
    seed: int = 0,
) -> Evaluation:
    """Estimate the target policy's expected discounted return from an episode's start.

    >>> log = {"episode": [0, 1], "reward": [1, 3], "behavior_prob": [0.5, 0.5]}
    >>> evaluate(log | {"target_prob": [1, 0]}, gamma=1).estimates["weighted"].value
    1.0

    Args:
        data: a path, `minari:ID`, a data frame or a dictionary of arrays, with a row per step.
        gamma: the discount, from 0 to 1.
        target: the policy to be judged, in place of the `target_prob` column. It is a function
            from observations `[B, d]` to probabilities, or a trained agent, which acts greedily.
        behavior: likewise the policy that acted, in place of the `behavior_prob` column.
        columns: the log's own names for columns, as in `{"reward": "payoff"}`.
        ignore: columns to leave unread, whatever they look like.
        one_step_episodes: whether each row is a whole episode, as in a bandit's log.
        first_action: the number by which the log calls the first action, if that is not 0.
        fit: how to get the fitted and doubly robust estimates, or None to go without.
        seed: the seed of the bootstrap and the fits.
    """
    if isinstance(gamma, bool) or not isinstance(gamma, Real) or not 0 <= float(gamma) <= 1:
        raise InputError(f"gamma must be a number between 0 and 1, but is {gamma!r}.")
    if not isinstance(one_step_episodes, bool):
        raise InputError(f"one_step_episodes must be true or false, but is {one_step_episodes!r}.")
    if isinstance(first_action, bool) or not isinstance(first_action, Integral | None):
        raise InputError(f"first_action must be a whole number, but is {first_action!r}.")
    gamma, columns = float(gamma), columns or {}
    policies = as_policy("target", target), as_policy("behavior", behavior)
    sheet, own_first_action = _sheet(data, columns)
    table = Table(unnested(sheet, columns), columns, as_list(ignore))
    log = read_log(
        table,
        *policies,
        to_fit=bool(fit),
        one_step=one_step_episodes,
        first_action=own_first_action if first_action is None else first_action,
    ).shuffled(seed)
    notes, unread = table.notes, table.unread()
    del sheet, table

    sampling = Sampling(log, gamma)
    effective = sampling.effective_sample_size
    largest = float(sampling.shares.max()) if effective else None
    unseen = never_taken(sampling)
    if (lost := weight_lost(sampling)) > 2 * unseen:
        unseen = lost

    def estimate(terms: Terms) -> Estimate:
        return allowing_for(unseen, terms.effective, with_interval(terms, seed))

    estimates = {name: estimate(getattr(sampling, name)()) for name in SAMPLING}
    notes += _cautions(sampling)
    if fit and log.policy is not None:
        estimates |= fitted_estimates(sampling, gamma, fit, seed, estimate, notes)
    del sampling
    curves = _curves(log, gamma, estimates)
    counts = len(log.lengths), len(log.reward)
    return Evaluation(*counts, gamma, effective, largest, estimates, notes, curves, unseen, unread)


def _sheet(data: Any, renames: Renames) -> tuple[Sheet, int | None]:
    """The log's cells, and the number of its first action if the log itself tells."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return from_frame(data.lazy().collect()), None
    if not isinstance(data, str | os.PathLike):
        return from_arrays(data), None
    path = Path(data).expanduser()
    if is_minari(str(path)):
        columns, first_action = read_minari(str(path))
        return from_arrays(columns), first_action
    read = read_folder if path.is_dir() else read_file
    return read(path, expected_names(renames)), None


def _cautions(sampling: Sampling) -> list[str]:
    notes = []
    if 0 < sampling.effective_sample_size < _TRUSTED_FROM:
        notes.append(
            f"with an effective sample size below {_TRUSTED_FROM}, intervals are often too narrow."
        )
    returns = sampling.returns[sampling.shares > 0].numpy()
    if len(returns) and (unusual := (returns != np.median(returns)).sum()) < 10 < len(returns):
        notes.append(
            f"all but {unusual} of the weighted episodes have the same return. If other returns "
            "are only rare, the intervals are too narrow."
        )
    weights = sampling.final.clamp(max=100).exp().numpy()
    if weights.any() and abs(weights.mean() - 1) > 4 * weights.std() / len(weights) ** 0.5 + 0.01:
        notes.append(
            f"the weights should average 1, but average {weights.mean():.3g}. The log is too "
            "small, its probabilities are wrong, or the behaviour never takes some target actions."
        )
    if cut := sampling.cut_short:
        notes.append(
            f"{cut:,} episodes were cut short. Only a fitted estimate looks beyond that point."
        )
    return notes


def _curves(log: Log, gamma: float, estimates: dict[str, Estimate]) -> dict[str, list[Any]]:
    count = len(log.lengths)
    sizes = [count]
    for size in (count >> k for k in range(1, min(count.bit_length(), 14))):
        # A huge episode would be worked through again at every size that holds it.
        if log.ends[size - 1] < max(0.75 * log.ends[sizes[0] - 1], 100_000):
            sizes.insert(0, size)
    curves: dict[str, list[Any]] = {"episodes": sizes} | {name: [] for name in SAMPLING}
    for size in sizes[:-1]:
        sampling = Sampling(log.take(np.arange(size)), gamma)
        for name in SAMPLING:
            terms = getattr(sampling, name)()
            curves[name].append(
                terms.value if np.isfinite(terms.value) and not terms.reason else None
            )
    for name in SAMPLING:
        curves[name].append(estimates[name].value)
    return curves
