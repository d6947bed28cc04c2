"""Gradient descent in units of each gradient's recent peak."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import torch

from torchtd.functional import Scalar, require_range
from torchtd.keys import POSITIVE, SHARE


class PeakScaled(torch.optim.Optimizer):
    """The later optimizer of stream Q(λ), from the 2026 code of Elsayed, Vasan & Mahmood.

        m ← max(βm, |g|),    Δw = −αg / (m + ε),    for each weight

    g is the weight's gradient, and m is the recent peak of its size. So no weight moves by more
    than α in a step. For TD(λ), −g is δz.

    Args:
        params: the parameters to train, or groups of them.
        lr: α, the step size.
        decay: β, the factor by which the peak shrinks at each step.
        eps: ε, which keeps the divisor above zero.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 3e-4,
        decay: Annotated[Scalar, SHARE] = 0.99995,
        eps: Annotated[Scalar, POSITIVE] = 1e-8,
    ) -> None:
        require_range("lr", lr, 0)
        require_range("decay", decay, 0, 1)
        require_range("eps", eps, torch.finfo(torch.float32).tiny)
        super().__init__(params, {"lr": lr, "decay": decay, "eps": eps})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each weight's peak from its gradient, and take one step.

        As in torch's optimizers, any `closure` is called first, and its result is returned.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        self._descend()
        return loss

    @torch.no_grad()
    def _descend(self) -> None:
        for group in self.param_groups:
            for w in (w for w in group["params"] if w.grad is not None):
                earlier = self.state[w].get("peak", torch.zeros_like(w))
                self.state[w]["peak"] = peak = (group["decay"] * earlier).maximum(w.grad.abs())
                w.sub_(group["lr"] * w.grad / (peak + group["eps"]))
