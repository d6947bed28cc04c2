"""What the linear theory says of a setting before it trains."""

from dataclasses import dataclass

import numpy as np

from torchtd.arrays import Array
from torchtd.building.optimizers import is_sgd
from torchtd.building.rules import Rule
from torchtd.building.theory import method_of
from torchtd.config.schema import Setting
from torchtd.exact import ExpectedUpdate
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
    """Attributes:
    solutions: where the expected update rests, `[tables of features, d]`.
    stable: whether it converges there; None for a method that solves directly.
    max_step_size: the largest stable step size of plain SGD.
    """

    solutions: Array
    stable: bool | None
    max_step_size: float | None
    sentence: str


def forecasts(settings: list[Setting], rule: Rule, tables: list[Array]) -> list[Forecast | None]:
    """A forecast for each setting that the theory covers. Step sizes share their analysis."""
    known: dict[tuple[float, ...], list[ExpectedUpdate]] = {}
    found: list[Forecast | None] = []
    chain = rule.representation.problem.chain
    assert chain
    for s in settings:
        key = tuple(x for name, x in s.varying.items() if not name.startswith(_STEP_SIZE_ALONE))
        if key not in known:
            method = method_of(s, rule)
            known[key] = [expected_update(chain, x, method) for x in tables] if method else []
        found.append(_forecast(s, rule, known[key]) if known[key] else None)
    return found


def _forecast(s: Setting, rule: Rule, updates: list[ExpectedUpdate]) -> Forecast:
    solutions = np.stack([update.fixed_point for update in updates])
    if rule.solver:
        return Forecast(solutions, None, None, "LSTD solves for its fixed point directly")
    limit = min(update.max_step_size for update in updates)
    if unstable := [update for update in updates if not update.stable]:
        share = f" for {len(unstable)} of {len(updates)} seeds' features" * (len(updates) > 1)
        worst = min(update.eigenvalues[0].real for update in unstable)
        sentence = f"UNSTABLE at any step size{share}: an eigenvalue has real part {worst:.4g}"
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
    sentence = f"the expected update is {verdict} (plain SGD needs optim.lr < {limit:.3g})"
    return Forecast(solutions, stable, limit, sentence)
