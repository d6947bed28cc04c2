"""Importance-sampling estimates of a policy's value, and how far each can be trusted.

Each estimator gives a value and every episode's influence on it: how much the value moves, to
first order, if that episode is counted once more. The bootstrap resamples those.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtri, stdtrit
from torch import Tensor

from torchtd.arrays import Array
from torchtd.offline.log import Log
from torchtd.tally import Tally, share

RESAMPLES, MOST_GROUPS = 2000, 2000
_LEAST_MEAN_WEIGHT = 1e-3
_MOST_REWARD_UNSUPPORTED = 0.1


@dataclass(frozen=True)
class Estimate:
    """One estimate of a policy's value, with its 95% interval.

    Attributes:
        value: the estimate, or None if the data cannot support one.
        low: the lower end of the interval, or None if there is no interval.
        high: the upper end of the interval, or None likewise.
        reason: why the value or the interval is missing, if one is.
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @classmethod
    def between(cls, value: float, low: float, high: float) -> "Estimate":
        """An estimate with the interval from `low` to `high`.

        The interval is widened if necessary, to hold the value and its rounding error.
        """
        rounding = 1e-10 * abs(value)
        low, high = min(low, value - rounding), max(high, value + rounding)
        return cls(float(value), float(low), float(high))

    def without_interval(self, cause: str) -> "Estimate":
        """The same value, with its interval withdrawn.

        `cause` says why the interval cannot claim 95%. It goes into `reason`, with the old bounds.
        """
        if self.low is None:
            return self
        spread = f"sampling error alone gives {self.low:.5g} to {self.high:.5g}"
        return Estimate(self.value, reason=f"no interval: {cause} ({spread})")


@dataclass(frozen=True, eq=False)
class Terms:
    """An estimator's result, before it is given an interval.

    Attributes:
        influence: how much the value moves, to first order, if each episode is counted once more.
        effective: the effective sample size behind the value.
        reason: why the value means nothing, if so.
    """

    value: float
    influence: Array
    effective: float
    reason: str | None


class Sampling:
    """The estimators of Precup, Sutton & Singh (2000), and doubly robust (Jiang & Li 2016)."""

    def __init__(self, log: Log, gamma: float) -> None:
        self.log, self.count = log, len(log.lengths)
        possible = np.isfinite(log.log_ratio)
        running = log.running_totals(np.where(possible, log.log_ratio, 0))
        running[log.running_totals(1 * ~possible) > 0] = -np.inf
        self.log_weight = torch.from_numpy(running)
        """log ρ₀⋯ρ_t, for each step."""
        self.final = self.log_weight[log.ends]
        self.discount = (gamma ** np.arange(log.lengths.max()))[log.time]
        self.paid = torch.from_numpy(self.discount * log.reward)
        self.returns = self._totals(self.paid)
        self.whole = Tally.of(self.final, self.returns)
        self.shares = share(self.final, self.whole.log_weight)
        """Each episode's share of the weight."""

    @property
    def effective_sample_size(self) -> float:
        """(ΣW)² / ΣW²."""
        return 1 / float(self.shares.square().sum()) if self.shares.any() else 0.0

    @property
    def cut_short(self) -> int:
        """How many episodes stop without terminating, while their rewards still count."""
        return int((~self.log.terminated & (self.discount[self.log.ends] > 1e-3)).sum())

    def ordinary(self) -> Terms:
        each = Tally(self.final, self.returns).ordinary(1)
        value = float(self.whole.ordinary(self.count))
        return self._mean(value, each, *self._support(False, normalised=False))

    def weighted(self) -> Terms:
        influence = self.shares * (self.returns - self.whole.mean)
        return Terms(float(self.whole.mean), influence.numpy(), *self._support(False, True))

    def per_decision(self) -> Terms:
        each = self._totals(Tally(self.log_weight, self.paid).ordinary(1))
        value = float(self._by_time.ordinary(self.count).sum())
        return self._mean(value, each, *self._support(True, normalised=False))

    def weighted_per_decision(self) -> Terms:
        log_total, mean = self._by_time
        time = torch.from_numpy(self.log.time)
        influence = self._totals(share(self.log_weight, log_total[time]) * (self.paid - mean[time]))
        # After its end an episode goes on with rewards of zero, which dilute each later mean.
        for sign in (1, -1):
            terms = ((sign * mean).clamp(min=0).log() - log_total).nan_to_num(
                -torch.inf, None, -torch.inf
            )
            later = torch.cat([_log_running_total(terms.flip(0)).flip(0), terms[:1] - torch.inf])
            influence -= sign * (self.final + later[self.log.lengths]).exp()
        return Terms(float(mean.sum()), influence.numpy(), *self._support(True, normalised=True))

    def doubly_robust(self, q: Array, v: Array) -> Terms:
        """Σ γᵗ[ρ₀⋯ρ_t (R − q) + ρ₀⋯ρ_{t−1} v], for q and v fitted without this episode."""
        onward = np.roll(self.discount * v, -1)
        onward[self.log.ends] = 0
        error = self.paid + torch.from_numpy(onward - self.discount * q)
        each = self._totals(Tally(self.log_weight, error).ordinary(1))
        each += torch.from_numpy(v[self.log.starts])
        return self._mean(float(each.mean()), each, *self._support(True, normalised=False))

    def _mean(self, value: float, each: Tensor, effective: float, reason: str | None) -> Terms:
        return Terms(value, ((each - value) / self.count).numpy(), effective, reason)

    def _totals(self, by_step: Tensor) -> Tensor:
        with np.errstate(invalid="ignore", over="ignore"):
            return torch.from_numpy(self.log.totals(by_step.numpy()))

    def _tally_by_time(self, power: int) -> Tally:
        """Each time step's rewards, with a zero from every episode that is already over."""
        longest, lengths = int(self.log.lengths.max()), torch.from_numpy(self.log.lengths)
        time = torch.from_numpy(self.log.time)
        ending = Tally.of(power * self.final, 0 * self.returns, lengths, longest + 1)
        over = Tally(_log_running_total(ending.log_weight)[:-1], ending.mean[:-1])
        return Tally.of(power * self.log_weight, self.paid, time, longest).merge(over)

    @cached_property
    def _by_time(self) -> Tally:
        return self._tally_by_time(1)

    @cached_property
    def _effective_by_time(self) -> Array:
        squares = self._tally_by_time(2).log_weight
        return share(2 * self._by_time.log_weight, squares).numpy()

    @cached_property
    def _reward_by_time(self) -> Array:
        """Each time step's share of the discounted reward in the log."""
        sizes = np.bincount(self.log.time, self.paid.abs().numpy())
        sizes = sizes if sizes.any() else np.bincount(self.log.time, self.discount)
        return sizes / sizes.sum()

    def _support(self, per_decision: bool, normalised: bool) -> tuple[float, str | None]:
        """The effective sample size where the rewards are, and any reason to give no estimate."""
        effective, log_total = np.array([self.effective_sample_size]), self.whole.log_weight
        mass = np.ones(1)
        if per_decision:
            effective, mass = self._effective_by_time, self._reward_by_time
            log_total = self._by_time.log_weight
        faint = (log_total < np.log(_LEAST_MEAN_WEIGHT * self.count)).numpy()
        if mass[effective == 0].sum() > 1e-6:
            return 0, "no support: the target policy would have taken none of these episodes"
        faults = {
            "a handful of episodes hold all the weight": effective < min(5, self.count / 100),
            "the weights, which should average 1, are all near 0": faint & (not normalised),
        }
        for reason, where in faults.items():
            if mass[where].sum() > _MOST_REWARD_UNSUPPORTED:
                return 0, f"no support: {reason}"
        return float(mass @ effective), None


def _log_running_total(logs: Tensor) -> Tensor:
    """`logcumsumexp`, which is slow, on just the terms that are not zero."""
    counts = logs > -torch.inf
    totals = torch.cat([logs.new_full([1], -torch.inf), logs[counts].logcumsumexp(0)])
    return totals[counts.cumsum(0)]


def with_interval(terms: Terms, seed: int) -> Estimate:
    """A percentile bootstrap over episodes, which must be in random order.

    Past `MOST_GROUPS` episodes it resamples that many groups of them, which has the same spread.
    """
    if terms.reason:
        return Estimate(None, reason=terms.reason)
    if not np.isfinite(terms.value) or not np.isfinite(terms.influence).all():
        return Estimate(None, reason="no support: the weights exceed floating point")
    if terms.effective < 1.5:
        return Estimate(terms.value, reason="no interval: it rests on one episode")
    groups = np.bincount(np.arange(len(terms.influence)) % MOST_GROUPS, terms.influence)
    draws = np.random.default_rng(seed).integers(len(groups), size=(RESAMPLES, len(groups)))
    # The spread is itself estimated from few effective episodes, which Student's t allows for.
    freedom = max(terms.effective - 1, 1)
    widening = stdtrit(freedom, 0.975) / ndtri(0.975) * (1 + 1 / freedom) ** 0.5
    low, high = terms.value + widening * np.quantile(groups[draws].sum(1), [0.025, 0.975])
    return Estimate.between(terms.value, low, high)
