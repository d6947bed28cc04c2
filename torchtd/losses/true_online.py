"""True online TD(λ) and Sarsa(λ)."""

from typing import Any

import torch
from torch import Tensor, nn

from torchtd.functional import Scalar, per_row, require_range, times
from torchtd.losses.base import Eligibility, Loss, Needs
from torchtd.losses.targets import Sarsa, StateValue
from torchtd.losses.traces import gradients
from torchtd.transition import Transition


class TrueOnlineTD(Loss):
    """True online TD(λ) (Sutton & Barto, section 12.5). With the `Sarsa` target, Sarsa(λ).

        e ← ρ[γλe + α(1 − ργλ e·x)x],    Δw = δe + (v − v_old)(e − αρx)

    v_old is the value that S had one update earlier. For linear values under plain SGD, the weights
    equal those of the online λ-return algorithm after every step. The trace e is the book's αz,
    which stays right when α changes. The ratios are those of van Hasselt, Mahmood & Sutton (2014).

    The update is computed without gradient, and the loss is linear in the weights of `value`, so
    that its gradient is −Δw/α. Call it once per time step, without `Online`: it keeps its own
    trace.

    Args:
        value: the linear network to train.
        lam: λ, the decay of the trace.
        lr: α, which must be the optimizer's step size.
        num_envs: the number of rows in each batch. Each is a stream with a trace of its own.
        **options: `target` and `target_network`, as for `Loss`.

    Attributes:
        trace: e, already multiplied by γλ for the next step, `[num_envs, weights]`.
        old_value: v_old for the next step, `[num_envs]`.
    """

    rule_name, theory = "true_online", "semi_gradient"
    needs = Needs(linear=True, plain_sgd=True, samples=True)
    takes_target_network = False
    trace: Tensor
    old_value: Tensor

    def __init__(
        self, value: nn.Module, lam: Scalar, lr: Scalar, num_envs: int = 1, **options: Any
    ) -> None:
        super().__init__(value, **options)
        require_range("lam", lam, 0, 1)
        require_range("lr", lr, 0)
        if not isinstance(self.target, StateValue | Sarsa):
            raise ValueError("true online TD is defined for state values and for Sarsa's target")
        self.lam, self.lr = lam, lr
        weights = list(self.value_parameters().values())
        size = sum(w.numel() for w in weights)
        self.register_buffer("trace", weights[0].new_zeros(num_envs, size))
        self.register_buffer("old_value", weights[0].new_zeros(num_envs))

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's loss, `[B]`. Calling it also advances `trace` and `old_value`."""
        if len(batch.reward) != len(self.trace):
            raise ValueError(f"a batch of {len(batch.reward)} rows needs that many num_envs")
        if self.target.action_values and batch.rho is not None:
            raise ValueError("true online Sarsa is on-policy, so it takes no ratios")
        with torch.no_grad():
            v = self.predict(batch.obs, batch.action)
            delta = batch.reward + self.bootstrap(batch) - v
            x = torch.cat([g.flatten(1) for g in gradients(self, batch).values()], 1)
            rho = times(torch.ones_like(v), batch.rho)
            kept = rho if batch.first is None else rho * (batch.first == 0)
            decayed, fresh = per_row(kept, self.trace), per_row(self.lr * rho, x)
            e = decayed + per_row(1 - (decayed * x).sum(1), fresh)
            update = per_row(delta, e) + per_row(v - self.old_value, e - fresh)
            self.trace = per_row(self.lam * batch.discount, e)
            self.old_value = self.predict(batch.next_obs, batch.next_action)
        weights = torch.cat([w.flatten() for w in self.value_parameters().values()])
        # The optimizer multiplies by α again. With α = 0 the update is 0 already.
        return times(-(update * weights).sum(1) / (self.lr + (self.lr == 0)), batch.weight)
