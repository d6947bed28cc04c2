"""From a log to estimates."""

import os
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from torchtd.errors import InputError
from torchtd.exact.mdp import Array
from torchtd.offline import minari_logs, table
from torchtd.offline.estimators import Estimate, Sampling, Terms, with_interval
from torchtd.offline.fitted import Fit, Steps, fit_values
from torchtd.offline.log import Log, Policy, read_log

SAMPLING = ("ordinary", "weighted", "per_decision", "weighted_per_decision")
_TRUSTED_FROM = 100
_MOST_UNSEEN = 0.01


@dataclass(frozen=True)
class Evaluation:
    """Attributes:
    largest_weight_share: the most that one episode has of all the weight.
    curves: each sampling estimate on growing random subsets, of `curves["episodes"]` episodes.
    notes: reasons for caution, in words.
    """

    episodes: int
    steps: int
    gamma: float
    effective_sample_size: float
    largest_weight_share: float | None
    estimates: dict[str, Estimate]
    notes: list[str]
    curves: dict[str, list[Any]]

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
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def evaluate(
    data: Any,
    gamma: float,
    *,
    target: Any = None,
    behavior: Any = None,
    columns: table.Renames | None = None,
    fit: Fit | None = Fit(),  # noqa: B008
    seed: int = 0,
) -> Evaluation:
    """Estimate the target policy's expected discounted return from an episode's start.

    >>> log = {"episode": [0, 1], "reward": [1, 3], "behavior_prob": [0.5, 0.5]}
    >>> evaluate(log | {"target_prob": [1, 0]}, gamma=1).estimates["weighted"].value
    1.0

    Args:
        data: a path, `minari:ID`, a data frame or a dictionary of arrays, with a row per step.
        target, behavior: in place of the `target_prob` or `behavior_prob` column, a function
            from observations `[B, d]` to probabilities, or a trained agent, acting greedily.
        columns: the log's own name for any of ours.
        fit: how to get the fitted and doubly robust estimates, or None to go without.
        seed: of the bootstrap and the fits.
    """
    if isinstance(gamma, bool) or not isinstance(gamma, Real) or not 0 <= float(gamma) <= 1:
        raise InputError(f"gamma must be a number between 0 and 1, but is {gamma!r}.")
    policies = _policy(target, "target"), _policy(behavior, "behavior")
    rows = _table(data, columns or {})
    log, notes = read_log(rows, *policies, to_fit=bool(fit)).shuffled(seed), rows.notes
    del rows
    sampling = Sampling(log, float(gamma))
    terms: dict[str, Terms] = {name: getattr(sampling, name)() for name in SAMPLING}
    estimates = {name: with_interval(each, seed) for name, each in terms.items()}
    notes += _cautions(sampling)
    if fit and log.policy is not None:
        estimates |= _fitted(sampling, Steps(log, float(gamma), fit), fit, seed, notes)
    effective = sampling.effective_sample_size
    largest = float(sampling.shares.max()) if effective else None
    del sampling, terms
    curves = _curves(log, float(gamma), estimates)
    counts = len(log.lengths), len(log.reward)
    return Evaluation(*counts, float(gamma), effective, largest, estimates, notes, curves)


def _policy(given: Any, name: str) -> Policy | None:
    if given is not None and not callable(given):
        raise InputError(f"{name} must be a function or an agent. Name a column in `columns`.")
    return getattr(given, "policy", given)


def _table(data: Any, renames: table.Renames) -> table.Table:
    if not isinstance(data, str | os.PathLike):
        return table.from_memory(data, renames)
    path = Path(data).expanduser()
    if str(data).startswith(minari_logs.PREFIX) or path.is_dir():
        return table.from_memory(minari_logs.read_minari(str(path)), renames)
    return table.from_file(path, renames)


def _cautions(sampling: Sampling) -> list[str]:
    notes, log = [], sampling.log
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
    if cut := int((~log.terminated & (sampling.discount[log.ends] > 1e-3)).sum()):
        notes.append(
            f"{cut:,} episodes were cut short. Only a fitted estimate looks beyond that point."
        )
    return notes


def _fitted(
    sampling: Sampling, steps: Steps, fit: Fit, seed: int, notes: list[str]
) -> dict[str, Estimate]:
    log, count = sampling.log, sampling.count
    reason = None
    if count < fit.folds or not len(steps.rows):
        reason = "no support: too few episodes to fit"
    elif steps.discount.max() == 1 and not log.terminated.any():
        reason = "no support: gamma is 1 and no episode terminates"
    if reason:
        return dict.fromkeys(("fitted", "doubly_robust"), Estimate(None, reason=reason))

    # The fits: one on everything, the refits on resampled episodes, then one without each fold.
    fold = np.arange(count) % fit.folds
    resampled = np.random.default_rng(seed).exponential(size=(fit.refits, count))
    weights = np.vstack([np.ones(count), resampled, fold != np.arange(fit.folds)[:, None]])
    values = fit_values(steps, weights, fit, seed)

    def expected(q: Array, rows: Array) -> Array:
        return (steps.policy[rows] * q).sum(1)

    value, *refits = (
        np.average(expected(values(i, log.starts), log.starts), weights=weights[i])
        for i in range(1 + fit.refits)
    )
    q, v = np.zeros((2, len(log.reward)))
    for k in range(fit.folds):
        rows = np.flatnonzero(fold[steps.episode] == k)
        held_out = values(1 + fit.refits + k, rows)
        q[rows], v[rows] = (
            held_out[np.arange(len(rows)), steps.action[rows]],
            expected(held_out, rows),
        )
    if not np.isfinite([value, *refits, q.sum()]).all():
        failed = Estimate(None, reason="the fit diverged: try fit.loss=tdrc or a smaller fit.lr")
        return {"fitted": failed, "doubly_robust": failed}

    reach = stdtrit(fit.refits - 1, 0.975) * np.std(refits, ddof=1)
    fitted = Estimate.between(value, value - reach, value + reach)
    robust = with_interval(sampling.doubly_robust(q, v), seed)
    if (unseen := steps.chance_of_unseen()) > _MOST_UNSEEN:
        reason = f"no support: {unseen:.0%} of the target's episodes reach an action never logged"
        fitted = Estimate(None, reason=reason)
    elif robust.low is not None and not robust.low - reach <= value <= (robust.high or 0) + reach:
        notes.append(
            "the fitted and doubly robust estimates disagree. Unless episodes were cut short, "
            "trust the second: the fit is poor, or observations leave out something, such as time."
        )
    elif steps.net != "tabular" or not steps.solves:
        notes.append(
            "the fitted interval leaves out the bias of a network that is too small or too "
            "briefly trained. The doubly robust estimate has no such bias."
        )
    return {"fitted": fitted, "doubly_robust": robust}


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
