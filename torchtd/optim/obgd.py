"""Overshooting-bounded gradient descent."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import torch
from torch import Tensor

from torchtd.functional import Scalar, require_range
from torchtd.keys import Number


class ObGD(torch.optim.Optimizer):
    """A TD(λ) step that is shortened where it might overshoot (Elsayed, Vasan & Mahmood 2024).

        Δw = αδz / max(1, ακ·max(|δ|, 1)·‖z‖₁)

    ‖z‖₁ is taken over all the weights. The direction of the step is minus the gradient, so it
    includes whatever a rule adds to δz. With several streams, the gradient is their mean, and so is
    the term max(|δ|, 1)·‖z‖₁.

    Args:
        params: the parameters to train, or groups of them.
        lr: α, the step size before any shortening.
        kappa: κ. Larger values are more cautious.
    """

    def __init__(
        self, params: Iterable[Any], lr: float = 1.0, kappa: Annotated[Scalar, Number()] = 2.0
    ) -> None:
        require_range("lr", lr, 0)
        require_range("kappa", kappa, 0)
        super().__init__(params, {"lr": lr, "kappa": kappa})

    @torch.no_grad()
    def step(self, *, td_error: Tensor, traces: Mapping[Tensor, Tensor]) -> None:  # type: ignore[override]
        """Take one step.

        Args:
            td_error: δ, `[B]`, as `Online.td_error` gives it.
            traces: each parameter's trace z, `[B, *shape]`, as `Online.traces` gives them.
        """
        norm = torch.stack([z.abs().reshape(len(z), -1).sum(1) for z in traces.values()]).sum(0)
        first = self.param_groups[0]
        reach = first["lr"] * first["kappa"] * (td_error.abs().clamp(min=1) * norm).mean()
        for group in self.param_groups:
            for w in (w for w in group["params"] if w.grad is not None):
                w.sub_(group["lr"] / reach.clamp(min=1) * w.grad)
