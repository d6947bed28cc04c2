"""What the linear theory says of a setting before it trains."""

from dataclasses import dataclass

import numpy as np

from torchtd.exact import ExpectedUpdate, Method
from torchtd.exact.expected_update import expected_update
from torchtd.exact.mdp import Array
from torchtd.experiment.methods import outcome_coefficients
from torchtd.experiment.problems import Problem
from torchtd.experiment.settings import Setting
from torchtd.experiment.suitability import SAMPLING

_RULES = {"tdrc": "tdc", "proximal_gtd2": "gtd2", "lstd": "semi_gradient"}
_STEP_SIZE_ALONE = ("optim.", "algo.average_from", "algo.learning_starts", "algo.usage_initial")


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


def forecasts(
    settings: list[Setting], problem: Problem, tables: list[Array]
) -> list[Forecast | None]:
    """A forecast for each setting that the theory covers. Step sizes share their analysis."""
    known: dict[tuple[float, ...], list[ExpectedUpdate]] = {}
    found: list[Forecast | None] = []
    for noted in settings:
        s = noted.unnoted()
        if not covered(s):
            return [None] * len(settings)
        key = tuple(x for name, x in s.varying.items() if not name.startswith(_STEP_SIZE_ALONE))
        if key not in known:
            assert problem.chain
            method = method_of(s, problem)
            known[key] = [expected_update(problem.chain, x, method) for x in tables]
        found.append(_forecast(s, known[key]))
    return found


def covered(s: Setting) -> bool:
    changed = s["optim.weight_decay"] or s["algo.target_every"] or s["algo.error"] != "squared"
    return not changed and s["algo.rule"] not in ("streaming_tdrc", *SAMPLING)


def method_of(s: Setting, problem: Problem) -> Method:
    assert problem.chain
    rule = "averager" if s["net.name"] == "averager" else s["algo.rule"]
    return Method(
        rule=_RULES.get(rule, rule),
        lam=s["algo.lam"],
        n=s["algo.n"],
        cut=outcome_coefficients(s, problem, problem.chain)[1],
        rho_clip=s["algo.rho_clip"],
        emphatic=s["algo.emphasis"],
        emphasis_beta=s["algo.emphasis_beta"],
        # Under usage, the step sizes of the values settle at κ times optim.lr.
        aux_lr_ratio=s["algo.aux_lr_ratio"]
        / (max(s["algo.usage_kappa"], 1e-4) if s["algo.usage"] else 1),
        beta=s["algo.beta"] if rule == "tdrc" else 0.0,
        reward_lr_ratio=s["algo.reward_lr_ratio"],
    )


def _forecast(s: Setting, updates: list[ExpectedUpdate]) -> Forecast:
    solutions = np.stack([update.fixed_point for update in updates])
    if s["algo.rule"] == "lstd":
        return Forecast(solutions, None, None, "LSTD solves for its fixed point directly")
    limit = min(update.max_step_size for update in updates)
    if unstable := [update for update in updates if not update.stable]:
        share = f" for {len(unstable)} of {len(updates)} seeds' features" * (len(updates) > 1)
        worst = min(update.eigenvalues[0].real for update in unstable)
        sentence = f"UNSTABLE at any step size{share}: an eigenvalue has real part {worst:.4g}"
        return Forecast(solutions, False, 0.0, f"the expected update is {sentence}")
    per_step = not (s["algo.usage"] or s["algo.episodic"] or s["algo.rule"] == "proximal_gtd2")
    if s["optim.name"] != "sgd" or s["optim.nesterov"] or not per_step:
        sentence = "the expected update is stable for small, equal step sizes"
        return Forecast(solutions, True, None, sentence)
    lr = s["optim.lr"] * (1 - s["optim.dampening"] * bool(s["optim.momentum"]))
    stable = all(update.stable_at(lr, s["optim.momentum"]) for update in updates)
    verdict = "stable" if stable else "UNSTABLE at this step size"
    sentence = f"the expected update is {verdict} (plain SGD needs optim.lr < {limit:.3g})"
    return Forecast(solutions, stable, limit, sentence)
