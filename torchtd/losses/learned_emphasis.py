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

    F is the follow-on trace and I the interest, as in `Emphasis`. h(S) estimates the part of F that
    comes from earlier steps. It is learned backwards in time: h(S′) moves towards a target built
    from h(S), and h moves towards 0 at an episode's first step. No step needs the one before it, so
    steps may be replayed. For action values m = I + ρh(S), and h(S′) moves towards γ′m.

    v receives gradient at S only, and m is held fixed. Set the batch's `first` wherever an episode
    begins.

    Args:
        value: the network to train.
        aux: a module or an `AuxHead`, with outputs shaped like the values. h is its first output.
        **options: `target` and `target_network`, as for `Loss`.
    """

    rule_name, theory, sparse = "learned_emphasis", None, True
    traces_of, needs = (), Needs(samples=True, arrivals=True)

    def __init__(self, value: nn.Module, aux: nn.Module, **options: Any) -> None:
        super().__init__(value, aux, **options)
        if self.rho_on_aux or isinstance(aux, Tangent):
            raise ValueError("learned emphasis takes no rho_on_aux, and no Tangent")

    def check_trace(self, cut: Any) -> None:
        """Always raise, because this rule has no form with eligibility traces."""
        raise ValueError("learned emphasis has no form with eligibility traces")

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's TD loss weighted by m, plus the squared errors that train h, `[B]`."""
        column = torch.zeros_like(batch.discount, dtype=torch.long)
        h, next_h = (self.predict_both(obs, column)[1] for obs in (batch.obs, batch.next_obs))
        entering, leaving = (batch.rho, None) if self.target.action_values else (None, batch.rho)
        v = self.predict(batch.obs, batch.action)
        with torch.no_grad():
            delta = batch.reward + self.bootstrap(batch) - v
            interest, earlier = times(torch.ones_like(h), batch.interest), times(h, entering)
            carried = times(batch.discount * (interest + earlier), leaving)
            emphasis = interest + earlier.clamp(min=0)  # A negative m would increase the error.
        aux_loss = 0.5 * (batch.discount != 0) * (carried - next_h).square()
        if batch.first is not None:
            aux_loss = aux_loss + 0.5 * (batch.first != 0) * h.square()
        value_loss = times(-emphasis * delta * v, self.target.ratio(batch))
        return times(value_loss + aux_loss, batch.weight)
