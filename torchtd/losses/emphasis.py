"""Emphatic weighting."""

from dataclasses import dataclass, replace
from operator import itemgetter

import torch
from torch import Tensor
from torch.nn.functional import pad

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
        steps: how many earlier steps F is built from, if not all. This bounds its variance, and
            lets a replay memory compute it afresh (Zhang & Whiteson 2022).
    """

    beta: Scalar | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.beta is not None:
            require_range("beta", self.beta, 0, 1)
        if self.steps is not None:
            require_range("steps", self.steps, 1)

    def initial_state(self, batch: Transition) -> Tensor:
        """What earlier steps add to F: their sum, or with `steps` a column for each age."""
        zeros = torch.zeros_like(batch.discount)
        return zeros[:, None].repeat(1, self.steps + 1) if self.steps else zeros

    def of_window(self, window: Transition, action_values: bool = False) -> Tensor:
        """F at the last of some steps, whose fields are `[B, steps + 1, ...]`."""
        whole, carried = replace(self, steps=None), torch.zeros_like(window.discount[:, 0])
        for t in range(window.discount.shape[1]):
            step = window.map(itemgetter((slice(None), t)))
            follow_on, carried = whole.advance(carried, step, 0.0, action_values)
        return follow_on

    def advance(
        self, carried: Tensor, batch: Transition, lam: Scalar = 0.0, action_values: bool = False
    ) -> tuple[Tensor, Tensor]:
        """M for this step, and the state to carry."""
        interest = times(torch.ones_like(batch.discount), batch.interest)
        if self.beta is not None:
            batch = batch._replace(discount=self.beta * batch.discount.sign())
        new = pad(interest[:, None], (0, self.steps)) if self.steps else interest
        follow_on, carried = accumulate(
            carried, new, batch, cuts.importance(1.0, batch), action_values
        )
        if self.steps:  # Each term grows a step older, and the oldest is dropped.
            follow_on, carried = follow_on.sum(1), pad(carried[:, :-1], (1, 0))
        return lam * interest + (1 - lam) * follow_on, carried
