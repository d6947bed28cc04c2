"""Cuts: how much of a trace survives an action, which is the coefficient c in z ← γcz + ∇v.

Each cut is a function of λ and a batch, and returns one coefficient per row. Below, π and b are the
probabilities of the action taken under the target and behaviour policies, and ρ = π/b.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchtd.functional import Scalar, require_range, times
from torchtd.transition import Transition

type Cut = Callable[[Scalar, Transition], Tensor]


def uncorrected(lam: Scalar, batch: Transition) -> Tensor:
    """c = λ, whatever the policies."""
    return lam * torch.ones_like(batch.discount)


def importance(lam: Scalar, batch: Transition) -> Tensor:
    """c = λρ: importance sampling, which in a trace is per decision."""
    return times(uncorrected(lam, batch), batch.rho)


def retrace(lam: Scalar, batch: Transition) -> Tensor:
    """c = λ·min(1, ρ) (Munos et al. 2016). For a greedy target this is Watkins's cut."""
    return lam * importance(1.0, batch).clamp(max=1)


def late_retrace(lam: Scalar, batch: Transition) -> Tensor:
    """Retrace's c, for action values, but applied after the action's own update and not before it.

    The streaming methods were published so (Elsayed, Vasan & Mahmood 2024). An exploratory action's
    TD error then reaches the steps before it, so the values are not quite the greedy policy's.
    """
    return retrace(lam, batch)


def peng(lam: Scalar, batch: Transition) -> Tensor:
    """c = λ, marking Peng's return for action values (Peng & Williams 1996).

        G = R + γ′[(1 − λ)v(S′) + λG′]

    v is the value of the target policy, and G′ is the next step's return. Exploratory actions do
    not cut this return. It has only a forward view, so use it with `lambda_returns` or
    `Trajectories`.
    """
    return uncorrected(lam, batch)


def tree_backup(lam: Scalar, batch: Transition) -> Tensor:
    """c = λπ (Precup, Sutton & Singh 2000)."""
    return lam * _target_prob(batch)


def action_dependent(psi: Scalar, batch: Transition) -> Tensor:
    """c = νπ with ν = min(ψ, 1 / max(π, b)): ABTD and ABQ (Mahmood, Yu & Sutton 2017).

    ψ takes λ's place and may exceed 1; `psi_for` maps the paper's ζ to it.
    """
    return torch.minimum(psi * _target_prob(batch), retrace(1.0, batch))


def psi_for(zeta: Scalar, smallest: float, largest: float) -> Scalar:
    """Convert the ζ of ABTD and ABQ, in [0, 1], to the ψ that `action_dependent` takes.

    `smallest` and `largest` are the extremes of max(π, b) over all states and actions.
    """
    beyond_half = (2 * zeta - 1) * (zeta > 0.5)
    return 2 * zeta / largest + beyond_half * (1 / smallest - 2 / largest)


def require_lambda(lam: Scalar, cut: Cut) -> None:
    """Raise if `lam` is outside the range that `cut` takes."""
    require_range("lam", lam, 0, float("inf") if cut is action_dependent else 1)


def _target_prob(batch: Transition) -> Tensor:
    if batch.target_prob is None:
        raise ValueError("this trace needs the batch's target_prob")
    return batch.target_prob
