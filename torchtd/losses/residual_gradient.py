"""Gradient descent on the Bellman error, or on the TD error."""

from typing import Any

from torch import Tensor, nn

from torchtd.functional import times
from torchtd.losses.base import Eligibility, Loss
from torchtd.losses.targets import Target
from torchtd.transition import Transition


class ResidualGradient(Loss):
    """The residual gradient (Baird 1995; Sutton & Barto, section 11.5).

    It descends the mean squared Bellman error, which takes two independent successors of S. The
    second is passed as `batch.second`. With the successors numbered 1 and 2:

        Δw = α[ρ₁(R₁ + γv(S₁′)) − v(S)][∇v(S) − γρ₂∇v(S₂′)]

    Gradient flows through v(S) and v(S₂′), each `[B]`. The first bracket is held fixed. If the
    ratios are clipped, they multiply v(S) too, and the rule has the fixed point of V-trace.

    Args:
        value: the network to train.
        naive: use one successor twice, Δw = αρδ[∇v(S) − γ∇v(S′)]. This descends the mean squared TD
            error, whose minimum is not the true values.
        deterministic: promise that the successor is certain (given S under the target policy, or
            given S and A for action values). One successor is then enough.
        **options: `target` and `target_network`, as for `Loss`.
    """

    rule_name, theory, sparse = "residual", "residual", True
    takes_target_network = False

    def __init__(
        self, value: nn.Module, *, naive: bool = False, deterministic: bool = False, **options: Any
    ) -> None:
        super().__init__(value, **options)
        self.one_successor = naive or deterministic
        if self.one_successor:
            self.theory = "naive_residual"

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's ½ρδ², `[B]`, or with two successors the product of their errors."""
        v = self.predict(batch.obs, batch.action)
        backup, rho = batch.reward + self.bootstrap(batch), self.target.ratio(batch)
        if self.one_successor:
            return times(0.5 * (backup - v).square(), rho, batch.weight)
        second = batch.second
        if second is None:
            raise ValueError(
                "ResidualGradient needs a second, independent successor in batch.second. "
                "Without one, pass deterministic=True if that holds, or naive=True"
            )
        second_rho = self.target.ratio(second)
        if (rho is None) != (second_rho is None):
            raise ValueError("give an importance ratio for both successors, or for neither")
        second_error = self._error(second.reward + self.bootstrap(second), v, second_rho)
        return times(self._error(backup, v, rho).detach() * second_error, batch.weight)

    def _error(self, backup: Tensor, v: Tensor, rho: Tensor | None) -> Tensor:
        return times(backup - v, rho) if self.clipped else times(backup, rho) - v


class NaiveResidualGradient(ResidualGradient):
    """`ResidualGradient` with `naive=True`.

    Args:
        value: the network to train.
        target: what to predict; state values by default.
        target_network: a copy of `value` to bootstrap from, as for `Loss`.
    """

    rule_name = "naive_residual"

    def __init__(
        self,
        value: nn.Module,
        *,
        target: Target | None = None,
        target_network: nn.Module | None = None,
    ) -> None:
        super().__init__(value, naive=True, target=target, target_network=target_network)
