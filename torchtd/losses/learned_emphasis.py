"""Emphatic TD with the emphasis learned as a function of the state."""

from typing import Any

import torch
from torch import Tensor, nn

from torchtd.functional import times
from torchtd.losses.base import Eligibility, Needs
from torchtd.losses.gradient_td import GradientTD
from torchtd.nets import Tangent
from torchtd.transition import Transition


class LearnedEmphasis(GradientTD):
    """TD weighted by m(S), an estimate of E[F | S] (Zhang et al. 2020; Jiang et al. 2022).

        Δw = αρmδ∇v(S),    m = I + h(S),    Δh = ηα[γ′ρm − h(S′)]∇h(S′)

    h(S) is what the earlier steps add to the follow-on trace F. It is learned backwards in time,
    and towards 0 at an episode's first step. No step needs the one before it, so steps may be
    replayed. For action values m = I + ρh(S), and h(S′) moves towards γ′m.

    Give the batch its `first` wherever episodes begin. h is the first output of `aux`.
    """

    rule_name, theory, sparse = "learned_emphasis", None, True
    traces_of, needs = (), Needs(samples=True, arrivals=True)

    def __init__(self, value: nn.Module, aux: nn.Module, **options: Any) -> None:
        super().__init__(value, aux, **options)
        if self.rho_on_aux or isinstance(aux, Tangent):
            raise ValueError("learned emphasis takes no rho_on_aux, and no Tangent")

    def check_trace(self, cut: Any) -> None:
        raise ValueError("learned emphasis has no form with eligibility traces")

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        column = torch.zeros_like(batch.discount, dtype=torch.long)
        h, next_h = (self.predict_both(obs, column)[1] for obs in (batch.obs, batch.next_obs))
        entering, leaving = (batch.rho, None) if self.target.action_values else (None, batch.rho)
        v = self.predict(batch.obs, batch.action)
        with torch.no_grad():
            delta = batch.reward + self.bootstrap(batch) - v
            interest, earlier = times(torch.ones_like(h), batch.interest), times(h, entering)
            carried = times(batch.discount * (interest + earlier), leaving)
            emphasis = interest + earlier.clamp(min=0)  # A negative one would climb the error.
        aux_loss = 0.5 * (batch.discount != 0) * (carried - next_h).square()
        if batch.first is not None:
            aux_loss = aux_loss + 0.5 * (batch.first != 0) * h.square()
        value_loss = times(-emphasis * delta * v, self.target.ratio(batch))
        return times(value_loss + aux_loss, batch.weight)
