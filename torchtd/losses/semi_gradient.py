"""Rules that move the prediction towards a target held fixed."""

from collections.abc import Callable
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss

from torchtd.errors import unknown
from torchtd.functional import times
from torchtd.keys import Choice
from torchtd.losses.base import Eligibility, Loss
from torchtd.nets import Averager
from torchtd.transition import Transition

ERRORS: dict[str, Callable[[Tensor], Tensor]] = {
    "squared": lambda delta: 0.5 * delta.square(),
    "absolute": torch.abs,
    "huber": lambda delta: huber_loss(delta, torch.zeros_like(delta), reduction="none"),
}


class SemiGradient(Loss):
    """Semi-gradient TD (Sutton & Barto, sections 9.3 and 11.1): Δw = αρδ∇v(S).

    The loss is the mean of ρ·error(δ) over the batch's B rows, and only v(S) receives gradient.
    With the `absolute` error sign(δ) takes δ's place in the update; with `huber`, δ clipped to [−1,
    1]. With traces, z takes the place of ρ∇v(S).

    Args:
        value: the network to train.
        error: `squared`, `absolute` or `huber`.
        **options: `target` and `target_network`, as for `Loss`.

    >>> value = nn.Linear(2, 1, bias=False)
    >>> _ = nn.init.zeros_(value.weight)
    >>> x, one = torch.tensor([[1.0, 2.0]]), torch.ones(1)
    >>> SemiGradient(value)(Transition(x, reward=one, discount=one, next_obs=x)).backward()
    >>> -value.weight.grad
    tensor([[1., 2.]])
    """

    rule_name, traces_of, semi_gradient = "semi_gradient", ("value",), True
    theory: str | None = "semi_gradient"
    sparse = True

    def __init__(
        self,
        value: nn.Module,
        *,
        error: Annotated[str, Choice([*ERRORS])] = "squared",
        **options: Any,
    ) -> None:
        super().__init__(value, **options)
        if error not in ERRORS:
            raise unknown("error", error, ERRORS)
        self.error = error
        if error != "squared":
            self.theory = None

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's ρ·error(δ), `[B]`, with the target held fixed."""
        with torch.no_grad():
            backup = batch.reward + self.bootstrap(batch)
        v, weight = self.predict(batch.obs, batch.action), batch.weight
        if eligibility is not None:
            # v keeps its value, but its gradient becomes the trace. The trace already includes
            # the rows' weights, so they are not applied again.
            z = eligibility("value", v)
            v, weight = v.detach() + (z - z.detach()), None
        return times(ERRORS[self.error](backup - v), self.target.ratio(batch), weight)


class AveragerTD(Loss):
    """TD for an `Averager` (Gordon 1995): Δw_i = αρ·k_i(S)·(R + γ′v(S′) − w_i).

    w_i is the value stored at anchor i, and k_i(S) is that anchor's share of v(S). The shares are
    `[B, anchors]`. Only the w_i receive gradient, and the target is held fixed.

    Each anchor's value moves towards the target itself, where semi-gradient TD would move it
    by δ. With αρ ≤ 1 the new value is an average of the old one and the target, so under SGD
    no weight leaves the range of the returns and starting weights, whatever the policies.

    The arguments are those of `Loss`, and `value` must be an `Averager`.
    """

    value: Averager
    theory = "averager"

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's ½ρ Σ_i k_i(S)(R + γ′v(S′) − w_i)², `[B]`."""
        with torch.no_grad():
            backup = batch.reward + self.bootstrap(batch)
        errors = 0.5 * (backup[:, None] - self.value.weight).square()
        return times((self.value.kernel(batch.obs) * errors).sum(1), batch.rho, batch.weight)
