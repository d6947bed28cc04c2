"""The arithmetic of importance sampling, for runs that learn online and for logs alike."""

from typing import NamedTuple

import torch
from torch import Tensor


class Tally(NamedTuple):
    """Weighted samples, as log ΣW and the weighted mean ΣWG / ΣW (Sutton & Barto, section 5.6).

    Products of ratios stay logarithms, so no episode is long enough to overflow them. The mean
    is the estimate of weighted importance sampling; with no weight at all it is 0.

    >>> tally = Tally.of(torch.tensor([2.0, 0.0]).log(), torch.tensor([1.0, 3.0]))
    >>> tally.mean.item(), tally.ordinary(2).item()
    (1.0, 1.0)
    """

    log_weight: Tensor
    mean: Tensor

    @classmethod
    def of(
        cls, log_weights: Tensor, samples: Tensor, group: Tensor | None = None, groups: int = 1
    ) -> "Tally":
        """One tally for each group of samples, `[groups]`."""
        if group is None:
            group = torch.zeros_like(samples, dtype=torch.long)
        zeros = samples.new_zeros(groups)
        top = (zeros - torch.inf).scatter_reduce(0, group, log_weights, "amax")
        scaled = share(log_weights, top[group])
        total = zeros.index_add(0, group, scaled)
        weighted = zeros.index_add(0, group, scaled * samples)
        return cls(top + total.log(), weighted / total.clamp(min=1))

    def merge(self, other: "Tally") -> "Tally":
        """C ← C + W, and V ← V + (W / C)(G − V)."""
        ours = self.log_weight >= other.log_weight
        large, small = (
            Tally(*(x.where(ours, y) for x, y in zip(a, b, strict=True)))
            for a, b in ((self, other), (other, self))
        )
        ratio = share(small.log_weight, large.log_weight)
        mean = torch.where(large.log_weight == -torch.inf, 0, large.mean + ratio * small.mean)
        return Tally(large.log_weight + (1 + ratio).log(), mean / (1 + ratio))

    def ordinary(self, count: Tensor | int) -> Tensor:
        """The estimate of ordinary importance sampling, ΣWG / count."""
        return torch.where(self.mean == 0, 0, self.log_weight.exp() * self.mean / count)


def share(log_part: Tensor, log_whole: Tensor) -> Tensor:
    """part / whole, from their logarithms. It is 0 if the part is 0, even if the whole is too."""
    return torch.where(log_part == -torch.inf, 0, (log_part - log_whole).exp())
