"""n-step returns: a window of steps folded into one transition."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.functional import times
from torchtd.losses import cuts
from torchtd.losses.base import Loss, evaluated
from torchtd.transition import Transition
from torchtd.trees import Tree

_FROM_LAST_STEP = ("next_obs", "next_action", "next_policy", "next_rho", "next_action_mask")


@dataclass(frozen=True)
class NStep:
    """n-step targets (Sutton & Barto, chapter 7). No return crosses an episode's end.

        G = R₁ + γR₂ + … + γⁿ⁻¹Rₙ + γⁿv(Sₙ)

    A *window* is n consecutive steps. *Folding* it gives one transition whose one-step target is
    the n-step return, so that a one-step rule can learn from it.

    Args:
        n: the number of rewards before the bootstrap.
        cut: the off-policy correction. `importance` weights the whole return by its ratios and
            `uncorrected` ignores them. For action values, `tree_backup` and `retrace` give
            G = R + γ′[E_π q(S′,·) + c′(G′ − q(S′,A′))], where q is the target network if
            there is one.
    """

    n: int
    cut: cuts.Cut = cuts.importance

    def __post_init__(self) -> None:
        if not isinstance(self.n, int) or self.n < 1:
            raise ValueError(f"n must be a whole number, at least 1, but is {self.n}")

    @property
    def _sums_rewards(self) -> bool:
        return self.n == 1 or self.cut in (cuts.importance, cuts.uncorrected)

    def check(self, loss: Loss) -> None:
        """Raise if `loss` has no n-step form with this cut."""
        if self.n > 1 and self.cut in (cuts.peng, cuts.late_retrace):
            raise ValueError(f"{self.cut.__name__} has no n-step form")
        if not self._sums_rewards and not (loss.target.action_values and loss.semi_gradient):
            raise ValueError(
                f"n-step {self.cut.__name__} returns are for semi-gradient action values; "
                "use the form with λ"
            )

    def initial_state(self, batch: Transition) -> Tree:
        """Zeros in place of the previous n − 1 steps, `[B, n − 1, ...]` for each field."""
        fields = _with_defaults(batch).items()
        return {name: x.new_zeros(len(x), self.n - 1, *x.shape[1:]) for name, x in fields}

    def advance(self, state: Tree, batch: Transition) -> tuple[Transition, Tree]:
        """Add a step. Returns each row's last n steps, `[B, n, ...]`, and the next state.

        Every step is thus learned from once, n − 1 steps late. The first n − 1 windows begin with
        padding, whose `weight` is zero.
        """
        if batch.second is not None:
            raise ValueError("the double-sample residual gradient has no n-step form")
        fields = _with_defaults(batch).items()
        if changed := state.keys() ^ {name for name, _ in fields}:
            raise ValueError(f"give {', '.join(sorted(changed))} in every batch, or in none")
        window = {name: torch.cat([state[name], x[:, None]], 1) for name, x in fields}
        return Transition(**window), {name: x[:, 1:] for name, x in window.items()}  # type: ignore[arg-type]

    def fold(self, window: Transition, loss: Loss) -> Transition:
        """Turn each window, with fields `[B, n, ...]`, into one transition, `[B, ...]`.

        The result starts at the window's first step, and its TD error is the n-step error.
        """
        start = window.map(lambda x: x[:, 0])
        if self.n == 1:
            return start
        goes_on = window.discount[:, :-1] != 0
        if window.first is not None:
            goes_on = goes_on & (window.first[:, 1:] == 0)
        counts = _products(goes_on.to(window.discount.dtype))
        if not self._sums_rewards:
            delta = _later_errors(window.map(lambda x: x.flatten(0, 1)), loss).view_as(counts)
            decay = _products(window.discount[:, :-1] * self.cut(1.0, window)[:, 1:])
            later = torch.where(counts > 0, decay * delta, 0)[:, 1:].sum(1)
            return start._replace(reward=start.reward + later)

        rows, last = torch.arange(len(counts), device=counts.device), counts.sum(1).long() - 1
        ends = {k: x[rows, last] for k, x in window.tensors().items() if k in _FROM_LAST_STEP}
        folded = start._replace(
            reward=(counts * _products(window.discount[:, :-1]) * window.reward).sum(1),
            discount=torch.where(counts > 0, window.discount, 1).prod(1),
            **ends,  # type: ignore[arg-type]
        )
        if window.rho is None or self.cut is cuts.uncorrected:
            return folded
        later = torch.where(counts > 0, window.rho, 1)[:, 1:].prod(1)
        if loss.target.action_values:
            return folded._replace(weight=times(later, folded.weight))
        return folded._replace(rho=times(later, folded.rho))


@torch.no_grad()
def _later_errors(steps: Transition, loss: Loss) -> Tensor:
    """TD errors in which the bootstrapping network gives the values of both S and S′.

    In a discounted sum of these errors, each step's value then cancels against the previous step's
    bootstrap.
    """
    outputs = evaluated(loss.bootstrapping_network, steps.obs)
    taken = loss.target.select(outputs, steps.action, len(outputs))
    return steps.reward + loss.bootstrap(steps) - taken


def _with_defaults(batch: Transition) -> dict[str, Tensor]:
    """The batch's tensors, with a `weight` of 1 and a `first` of 0 if it lacks them."""
    one = torch.ones_like(batch.discount)
    return {"weight": one, "first": 0 * one} | batch.tensors()


def _products(x: Tensor) -> Tensor:
    """1, x₀, x₀x₁, … along each row."""
    return torch.cat([torch.ones_like(x[:, :1]), x.cumprod(1)], 1)
