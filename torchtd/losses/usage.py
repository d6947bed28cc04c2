"""Weighted importance sampling for linear values, through a step size for each weight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.functional import Scalar, require_range
from torchtd.losses import cuts
from torchtd.transition import Transition
from torchtd.trees import Tree


@dataclass(frozen=True)
class Usage:
    """Step sizes 1/u from each feature's weighted use (Mahmood & Sutton 2015).

        k = 1 − κx∘x,    u ← k∘u + ρx∘x + (ρ − 1)γλk∘y,    y ← ργλk∘y + ρx∘x

    u has one entry per feature, and measures how much that feature has been used, weighted by the
    ratios. Each weight's update is divided by its entry. y is a trace of recent use, k is the share
    of past use that is kept, and ∘ multiplies entry by entry.

    With `TDC`, a `Trace` and SGD with a step size of 1 for the values, this is WIS-GTD(λ).
    It is defined for one stream of feature vectors, so batches have one row.

    Args:
        kappa: κ, the rate at which use is forgotten. Step sizes settle near κ.
        initial: u₀, the starting value of every entry of u.
    """

    kappa: Scalar
    initial: Scalar

    def __post_init__(self) -> None:
        require_range("kappa", self.kappa, 0, 1)
        require_range("initial", self.initial, 1e-30)

    def initial_state(self, batch: Transition) -> Tree:
        """The state before the first step, with u = u₀ and y = 0, each `[d]`."""
        if batch.obs.dim() < 2 or len(batch.obs) != 1:
            raise ValueError("Usage needs one stream of feature vectors: obs of shape [1, d]")
        # With κ = 0, u is a count, and float32 stops counting at 2²⁴.
        zeros = torch.zeros_like(batch.obs.flatten())
        return {"u": zeros.double() + self.initial, "y": zeros}

    def advance(self, state: Tree, batch: Transition, lam: Scalar) -> tuple[Tensor, Tree]:
        """This step's step sizes, `[d]`, and the next state."""
        used, rho = batch.obs.flatten().square(), cuts.importance(1.0, batch)
        keep = 1 - self.kappa * used
        y = lam * keep * state["y"]
        if batch.first is not None:
            y = y * (batch.first == 0)
        u = keep * state["u"] + rho * used + (rho - 1) * y
        sizes = torch.where(u > 0, 1 / u, 0).to(used.dtype)
        return sizes, {"u": u, "y": batch.discount * rho * (y + used)}
