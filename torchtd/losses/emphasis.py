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
            lets a replay buffer compute it afresh (Zhang & Whiteson 2022).
    """

    beta: Scalar | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.beta is not None:
            require_range("beta", self.beta, 0, 1)
        if self.steps is not None:
            require_range("steps", self.steps, 1)

    def initial_state(self, batch: Transition) -> Tensor:
        """Zeros for the state, which holds what earlier steps contribute to F.

        That is one sum per row, `[B]`. With `steps` it is `[B, steps + 1]`, with the contributions
        kept apart by age so that the oldest can be dropped.
        """
        zeros = torch.zeros_like(batch.discount)
        return zeros[:, None].repeat(1, self.steps + 1) if self.steps else zeros

    def of_window(self, window: Transition, action_values: bool = False) -> Tensor:
        """F at the last step of each window, `[B]`, built from that window alone.

        Each row of `window` holds consecutive steps, so its fields are `[B, steps + 1, ...]`.
        """
        steps = window.map(lambda x: x.transpose(0, 1))
        return replace(self, steps=None).along(steps, action_values=action_values)[0][-1]

    def along(
        self,
        steps: Transition,
        carried: Tensor | None = None,
        lam: Scalar = 0.0,
        action_values: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Call `advance` on each of T consecutive steps, whose fields are `[T, B, ...]`.

        Returns M, `[T, B]`, and the state to pass as `carried` with the steps that follow.
        """
        steps.check_trajectories()
        each, found = [steps.map(itemgetter(t)) for t in range(len(steps.reward))], []
        carried = self.initial_state(each[0]) if carried is None else carried
        for step in each:
            emphasis, carried = self.advance(carried, step, lam, action_values)
            found.append(emphasis)
        return torch.stack(found), carried

    def advance(
        self, carried: Tensor, batch: Transition, lam: Scalar = 0.0, action_values: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Take one step from the state `carried`. Returns M, `[B]`, and the next state."""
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
