"""The differential form: rewards are measured from a learned average."""

from dataclasses import dataclass

from torch import Tensor

from torchtd.functional import Scalar, require_range, times
from torchtd.losses.base import Loss, td_error
from torchtd.transition import Transition


@dataclass(frozen=True)
class AverageReward:
    """The estimate R̄ of differential methods (Sutton & Barto, section 10.3; Wan et al. 2021).

        δ = R − R̄ + v(S′) − v(S),    R̄ ← R̄ + βρδ

    Give batches a discount of 1. With a smaller one this is reward centering (Naik et al. 2024),
    and the values rest at v_π − R̄/(1 − γ).

    All rows share one R̄, which moves by their mean update. It is kept in float64, where small
    steps are not rounded away.

    Args:
        lr: β, the step size of R̄.
        gamma: γ. Pass it for centering where episodes may terminate. The terminal state's centered
            value is then −R̄/(1 − γ).
    """

    lr: Scalar
    gamma: float | None = None

    def __post_init__(self) -> None:
        require_range("lr", self.lr, 0)
        if self.gamma is not None and not 0 <= self.gamma < 1:
            raise ValueError(f"centering needs a gamma below 1, but it is {self.gamma}")

    def centered(self, average: Tensor, batch: Transition) -> Transition:
        """Return `batch` with `average`, which is R̄, subtracted from its rewards.

        With `gamma`, a step that terminates loses R̄/(1 − γ) instead.
        """
        average = average.to(batch.discount.dtype)
        if self.gamma is not None:
            average = average * (1 - batch.discount) / (1 - self.gamma)
        return batch._replace(reward=batch.reward - average)

    def advance(self, average: Tensor, centered: Transition, loss: Loss) -> Tensor:
        """The next R̄, from a batch whose rewards already have R̄ taken off."""
        step = times(td_error(loss, centered), loss.target.ratio(centered), centered.weight)
        return average + self.lr * step.mean()
