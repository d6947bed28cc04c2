"""The forward view: λ-returns along trajectories."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchtd.functional import Scalar, times
from torchtd.losses import cuts
from torchtd.losses.targets import Target
from torchtd.transition import Transition


def lambda_returns(
    steps: Transition,
    bootstrap: Tensor,
    value: Tensor | None,
    lam: Scalar,
    cut: cuts.Cut,
    target: Target,
) -> Tensor:
    """Each step's return G, `[T, B]`, from values that you have already computed.

        G − v = ρδ + γ′c(G′ − v′),    δ = R + γ′v′ − v

    c is the trace's coefficient. For action values it is that of the next action, and there is no
    ρ. A return stops at its episode's end, and at the last step.

    Args:
        steps: with fields `[T, B]`. Its observations are not read.
        bootstrap: γ′ times the value of S′.
        value: v(S) or q(S,A). `cuts.peng` does not need it.
    """
    goes_on = torch.ones_like(steps.discount) if steps.first is None else steps.first == 0
    reach = steps.discount * _next(goes_on.to(steps.discount.dtype))
    c = cut(lam, steps)
    if cut is cuts.peng:
        return _summed(steps.reward + (1 - c * (reach != 0)) * bootstrap, c * reach)
    if value is None or cut is cuts.late_retrace:
        raise ValueError("λ-returns need the values, and a cut that has a forward view")
    error = times(steps.reward + bootstrap - value, target.ratio(steps))
    return value + _summed(error, reach * (_next(c) if target.action_values else c))


def _next(x: Tensor, steps: int = 1) -> Tensor:
    """Each step's entry from so many steps later, or 0 past the end."""
    return pad(x[steps:], (0, 0, 0, steps))


def _summed(terms: Tensor, decay: Tensor) -> Tensor:
    """x_t = terms_t + decay_t · x_{t+1}. Each round doubles the steps that a sum has covered."""
    covered = 1
    while covered < len(terms):
        terms, decay = terms + decay * _next(terms, covered), decay * _next(decay, covered)
        covered *= 2
    return terms
