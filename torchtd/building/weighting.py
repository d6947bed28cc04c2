"""The traces, returns and emphasis that a setting names."""

from typing import Any

import numpy as np
import torch

from torchtd import losses
from torchtd.arrays import Array
from torchtd.building.problems import Problem
from torchtd.config.schema import Keys, Setting
from torchtd.exact import Chain
from torchtd.functional import Scalar
from torchtd.losses import cuts
from torchtd.transition import Transition


def online_options(
    setting: Setting, run: Keys[Any], problem: Problem, has_traces: bool
) -> dict[str, Any]:
    """The arguments of `Online` that carry state from one sampled step to the next."""
    algo, parts = setting.algo, dict[str, Any]()
    if has_traces:
        parts["trace"] = make_trace(setting, run.algo.lam, problem)
    if algo.n > 1 or algo.replay:
        parts["n_step"] = losses.NStep(algo.n, getattr(cuts, algo.cut))
    if not (algo.replay and algo.emphasis_steps):  # Else it comes from each replayed window.
        parts["emphasis"] = make_emphasis(setting, run)
    if algo.usage:
        parts["usage"] = losses.Usage(run.algo.usage_kappa, run.algo.usage_initial)
    return parts


def make_emphasis(setting: Setting, run: Keys[Any]) -> losses.Emphasis | None:
    algo = setting.algo
    return (
        losses.Emphasis(run.algo.emphasis_beta, algo.emphasis_steps or None)
        if algo.emphasis
        else None
    )


def make_trace(setting: Setting, lam: Scalar, problem: Problem) -> losses.Trace:
    cut = getattr(cuts, setting.algo.cut)
    if cut is cuts.action_dependent:  # algo.lam is the paper's ζ.
        smallest, largest = 1 / problem.spaces.num_actions, 1.0
        if problem.chain:
            larger = np.maximum(problem.chain.mdp.target, problem.chain.mdp.behavior)
            smallest, largest = float(larger[larger > 0].min()), float(larger.max())
        lam = cuts.psi_for(lam, smallest, largest)
    return losses.Trace(lam, cut)


def outcome_coefficients(setting: Setting, problem: Problem, chain: Chain) -> tuple[Array, Array]:
    """Each outcome's ratio after clipping, and its trace coefficient c."""
    algo = setting.algo
    rho = chain.rho.clip(max=algo.rho_clip or np.inf)
    if algo.n > 1 or not algo.lam:
        return rho, rho * (algo.n > 1)
    trace, ratios = make_trace(setting, algo.lam, problem), torch.tensor(rho)
    blank = torch.zeros_like(ratios)
    batch = Transition(
        blank, blank, blank, blank, ratios, target_prob=torch.tensor(chain.target_prob)
    )
    return rho, trace.cut(trace.lam, batch).numpy()
