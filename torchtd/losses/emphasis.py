"""Emphatic weighting."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.functional import Scalar, require_range, times
from torchtd.losses import cuts
from torchtd.losses.traces import accumulate
from torchtd.transition import Transition


@dataclass(frozen=True)
class Emphasis:
    """Emphasis M from the follow-on trace F (Sutton, Mahmood & White 2016).

        F ← ρ⁻γF + I,    M = λI + (1 − λ)F

    ρ⁻ is the previous step's ratio, or this step's for action values. The interest I comes
    from the batch, and F = I at an episode's start.

    Args:
        beta: a decay to use in γ's place. Smaller values trade bias for less variance
            (Hallak et al. 2016).
    """

    beta: Scalar | None = None

    def __post_init__(self) -> None:
        if self.beta is not None:
            require_range("beta", self.beta, 0, 1)

    def advance(
        self, carried: Tensor, batch: Transition, lam: Scalar = 0.0, action_values: bool = False
    ) -> tuple[Tensor, Tensor]:
        """M for this step, and the state to carry. The state starts as `[B]` zeros."""
        interest = times(torch.ones_like(batch.discount), batch.interest)
        if self.beta is not None:
            batch = batch._replace(discount=self.beta * batch.discount.sign())
        follow_on, carried = accumulate(
            carried, interest, batch, cuts.importance(1.0, batch), action_values
        )
        return lam * interest + (1 - lam) * follow_on, carried
