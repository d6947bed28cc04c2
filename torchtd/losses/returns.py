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

    A prime marks the next step, and c is the coefficient that `cut` gives. For action values c is
    that of the next action, and the only ratio on δ is the one that the target asks for. A return
    stops at its episode's end, and at the last step. Nothing is detached here.

    Args:
        steps: T consecutive steps of B streams, with fields `[T, B]`. Its observations are not
            read.
        bootstrap: γ′ times the value of S′, `[T, B]`.
        value: v(S) or q(S,A), `[T, B]`. It may be None with `cuts.peng`.
        lam: λ.
        cut: a function from `torchtd.losses.cuts`, other than `late_retrace`.
        target: what is predicted, such as `StateValue()`.
    """
    steps.check_trajectories(bootstrap=bootstrap, value=value)
    cuts.require_lambda(lam, cut)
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
    """Solve x_t = terms_t + decay_t · x_{t+1} along the first axis.

    Each pass of the loop doubles the number of steps in every sum, so it takes log₂ T passes.
    """
    covered = 1
    while covered < len(terms):
        terms, decay = terms + decay * _next(terms, covered), decay * _next(decay, covered)
        covered *= 2
    return terms
