"""The fitted and doubly robust estimates, and what their intervals may claim."""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from torchtd.arrays import Array
from torchtd.offline.estimators import Estimate, Sampling, Terms
from torchtd.offline.fitted import Design, Fit, fit_values
from torchtd.offline.support import allowing_for, percent
from torchtd.offline.tabular import TabularModel

_MOST_UNSEEN = 0.01
_NAMES = ("fitted", "doubly_robust")


def fitted_estimates(
    sampling: Sampling,
    gamma: float,
    fit: Fit,
    seed: int,
    estimate: Callable[[Terms], Estimate],
    notes: list[str],
) -> dict[str, Estimate]:
    """Fit action values to the log, and return the `fitted` and `doubly_robust` estimates.

    Args:
        estimate: the function that gives an importance-sampling estimator its interval.
        notes: a list to which any reasons for caution are added.
    """
    log, count = sampling.log, sampling.count
    design = Design(log, gamma, fit)
    steps = design.steps
    if count < fit.folds or not len(steps.rows):
        return _withheld("no support: too few episodes to fit")
    if gamma == 1 and not log.terminated.any():
        return _withheld("no support: gamma is 1 and no episode terminates")

    # The fits: one on everything, the refits on resampled episodes, then one without each fold.
    fold = np.arange(count) % fit.folds
    resampled = np.random.default_rng(seed).exponential(size=(fit.refits, count))
    weights = np.vstack([np.ones(count), resampled, fold != np.arange(fit.folds)[:, None]])
    values = fit_values(design, weights, fit, seed)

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
        q[rows] = held_out[np.arange(len(rows)), steps.action[rows]]
        v[rows] = expected(held_out, rows)
    if not np.isfinite([value, *refits, q.sum()]).all():
        return _withheld("the fit diverged: try fit.loss=tdrc or a smaller fit.lr")

    reach = stdtrit(fit.refits - 1, 0.975) * np.std(refits, ddof=1)
    fitted = Estimate.between(value, value - reach, value + reach)
    robust = estimate(sampling.doubly_robust(q, v))
    unseen = TabularModel(steps).chance_of_unseen() if design.net == "tabular" else 0
    if unseen > _MOST_UNSEEN:
        reason = (
            f"no support: {percent(unseen)} of the target's episodes reach an action never logged "
            "in its state. If like observations have like values, give fit.net=mlp"
        )
        return {"fitted": Estimate(None, reason=reason), "doubly_robust": robust}
    fitted = allowing_for(unseen, count, fitted)
    if unseen and fitted.low is not None:
        notes.append(
            f"{percent(unseen)} of the target's episodes reach an action never logged in its "
            "state. The fitted value and its interval leave those out."
        )
    if _apart(fitted, robust):
        notes.append(
            "the fitted and doubly robust estimates disagree. Unless episodes were cut short, "
            "trust the second: the fit is poor, or observations leave out something."
        )
    # The doubly robust estimate is unbiased, so it reveals any bias of the fit. But it counts only
    # the logged steps, so the two are not comparable if episodes were cut short.
    comparable = robust.low is not None and not sampling.cut_short
    exact = design.net == "tabular" and design.solves
    has_interval = fitted.low is not None
    if has_interval and comparable and (not exact or _apart(fitted, robust)):
        fitted = _spanning(fitted, robust)
    elif has_interval and not exact:
        fitted = fitted.without_interval("nothing here measures the bias of the fit")
    return {"fitted": fitted, "doubly_robust": robust}


def _withheld(reason: str) -> dict[str, Estimate]:
    return dict.fromkeys(_NAMES, Estimate(None, reason=reason))


def _bounds(*estimates: Estimate) -> list[tuple[float, float]]:
    return [(e.low, e.high) for e in estimates if e.low is not None and e.high is not None]


def _apart(first: Estimate, second: Estimate) -> bool:
    """Whether both have an interval, and the two do not meet."""
    bounds = sorted(_bounds(first, second))
    return len(bounds) == 2 and bounds[0][1] < bounds[1][0]


def _spanning(estimate: Estimate, other: Estimate) -> Estimate:
    """The estimate, with an interval that takes in the other's too."""
    lows, highs = zip(*_bounds(estimate, other), strict=True)
    return Estimate(estimate.value, min(lows), max(highs))
