"""What the linear theory says of a setting before it trains."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from torchtd.arrays import Array
from torchtd.building.optimizers import is_sgd
from torchtd.building.rules import Rule
from torchtd.building.theory import method_of
from torchtd.config.schema import Setting
from torchtd.exact import ExpectedUpdate, Method
from torchtd.exact.expected_update import expected_update

_STEP_SIZE_ALONE = (
    "optim.lr",
    "optim.decay",
    "algo.average_from",
    "algo.learning_starts",
    "algo.usage_initial",
)


@dataclass(frozen=True, eq=False)
class Forecast:
    """What linear theory predicts for one setting.

    Attributes:
        solutions: the fixed point of the expected update, for each matrix of features: `[matrices,
            d]`.
        stable: whether the expected update converges there. It is None for a method that solves
            directly, and for a nonlinear network.
        max_step_size: the largest stable step size of plain SGD.
        sentence: the forecast in words.
    """

    solutions: Array
    stable: bool | None
    max_step_size: float | None
    sentence: str


def forecasts(settings: list[Setting], rule: Rule, tables: list[Array]) -> list[Forecast | None]:
    """A forecast for each setting that the theory covers."""
    chain = rule.representation.problem.chain
    assert chain
    each = by_method(settings, rule, lambda m: [expected_update(chain, x, m) for x in tables])
    return [_forecast(s, rule, x) if x else None for s, x in zip(settings, each, strict=True)]


def by_method[T](
    settings: list[Setting], rule: Rule, analyse: Callable[[Method], T]
) -> list[T | None]:
    """Apply `analyse` to each setting's method, giving None where the theory covers none.

    Settings that differ only in step size share one analysis. That does not hold with a soft target
    network, whose rate matters in relation to the step size.
    """
    known: dict[tuple[float, ...], T | None] = {}
    found = []
    for s in settings:
        alone = () if s.algo.target_rate else _STEP_SIZE_ALONE
        key = tuple(x for name, x in s.varying.items() if not name.startswith(alone))
        if key not in known:
            known[key] = analyse(method) if (method := method_of(s, rule)) else None
        found.append(known[key])
    return found


def _forecast(s: Setting, rule: Rule, updates: list[ExpectedUpdate]) -> Forecast:
    solutions = np.stack([update.fixed_point for update in updates])
    if rule.solver:
        return Forecast(solutions, None, None, "LSTD solves for its fixed point directly")
    limit = min(update.max_step_size for update in updates)
    if unstable := [update for update in updates if not update.stable]:
        share = (
            f" for {len(unstable)} of {len(updates)} seeds' features" if len(updates) > 1 else ""
        )
        worst = min(update.eigenvalues[0].real for update in unstable)
        when = (
            "at this ratio of algo.target_rate to optim.lr"
            if s.algo.target_rate
            else "at any step size"
        )
        sentence = f"UNSTABLE {when}{share}: an eigenvalue has real part {worst:.4g}"
        return Forecast(solutions, False, 0.0, f"the expected update is {sentence}")
    per_step = not (s.algo.usage or s.algo.episodic or rule.part.requires("lr"))
    options = s.optim.options
    if not is_sgd(s) or options.get("nesterov") or not per_step:
        sentence = "the expected update is stable for small, equal step sizes"
        return Forecast(solutions, True, None, sentence)
    momentum = options.get("momentum", 0)
    lr = s.optim.lr * (1 - options.get("dampening", 0) * bool(momentum))
    stable = all(update.stable_at(lr, momentum) for update in updates)
    verdict = "stable" if stable else "UNSTABLE at this step size"
    if s.algo.target_rate:  # The limit would hold only if that rate grew with the step size.
        return Forecast(solutions, stable, None, f"the expected update is {verdict}")
    sentence = f"the expected update is {verdict} (plain SGD needs optim.lr < {limit:.3g})"
    return Forecast(solutions, stable, limit, sentence)


def local_forecast(least_eigenvalues: Array) -> Forecast:
    """The forecast for a network, from the least eigenvalue at each seed's initial weights.

    That is the linear test of stability, with the network's gradients as features. It gives no
    verdict, since the gradients change as a network learns. docs/networks.md says how often runs
    diverged after each outcome.
    """
    failing, count = int((least_eigenvalues < 0).sum()), len(least_eigenvalues)
    sentence = f"at the first weights, the linear test fails for {failing} of {count} seeds"
    caveat = (
        "Such runs diverge more often, but many recover"
        if failing
        else "That is no promise for later weights"
    )
    return Forecast(np.empty(0), None, None, f"{sentence}. {caveat}")
