"""Least-squares TD, which solves for its weights and so needs no optimizer."""

from typing import Any

import torch
from torch import Tensor, nn

from torchtd.functional import Scalar, per_row, require_range, times
from torchtd.losses import cuts
from torchtd.losses.traces import accumulate
from torchtd.transition import Transition
from torchtd.trees import Tree


class LSTD(nn.Module):
    """LSTD(λ) for linear state values (Boyan 2002; Sutton & Barto, section 9.8).

        A += z(x − γ′x′)ᵀ,    b += Rz,    w = A⁺b

    Call it once per time step; each row is a stream, as for `Online`. The sums are in float64.

    >>> lstd, one = LSTD(num_features=1), torch.ones(1)
    >>> lstd(Transition(one[None], reward=one, discount=0.5 * one, next_obs=one[None]))
    >>> lstd.solve()
    tensor([2.], dtype=torch.float64)
    """

    def __init__(self, num_features: int, lam: Scalar = 0.0) -> None:
        super().__init__()
        require_range("lam", lam, 0, 1)
        self.num_features, self.lam = num_features, lam
        self.state: Tree = {}

    def forward(self, batch: Transition) -> None:
        batch.check()
        state = self.state or self.initial_state(batch)
        if batch.obs.shape != state["z"].shape:
            raise ValueError(
                f"obs has shape {list(batch.obs.shape)}, but this LSTD follows "
                f"{list(state['z'].shape)}: one row per stream, one column per feature"
            )
        self.state = self.advance(state, batch)

    def solve(self, state: Tree | None = None) -> Tensor:
        """The weights, `[..., d]`; the shortest, if the data leave them undetermined."""
        state = state or self.state
        if not state:
            return torch.zeros(self.num_features, dtype=torch.float64)
        return solution(state["A"], state["b"])

    def get_extra_state(self) -> Tree:
        return self.state

    def set_extra_state(self, state: Tree) -> None:
        self.state = state

    def initial_state(self, batch: Transition) -> Tree:
        d, like = self.num_features, batch.discount.double()
        return {
            "A": like.new_zeros(d, d),
            "b": like.new_zeros(d),
            "z": like.new_zeros(len(like), d),
        }

    def advance(self, state: Tree, batch: Transition) -> Tree:
        batch = batch.map(lambda x: x.detach().double())
        x = per_row(times(torch.ones_like(batch.reward), batch.weight), batch.obs)
        z, carried = accumulate(state["z"], x, batch, cuts.importance(self.lam, batch), False)
        z = per_row(cuts.importance(1.0, batch), z)
        change = batch.obs - per_row(batch.discount, batch.next_obs)
        a, b = sums(z, change, batch.reward)
        return {"A": state["A"] + a, "b": state["b"] + b, "z": carried}


def sums(z: Any, change: Any, reward: Any) -> tuple[Any, Any]:
    """A and b of some steps, from their rows of z and of x − γ′x′. Sparse arrays serve too."""
    return z.T @ change, z.T @ reward


def solution(a: Tensor, b: Tensor, tolerance: float = 1e-10) -> Tensor:
    """A⁺b. Directions that A shrinks below this share of its largest count as undetermined."""
    inverse: Tensor = torch.linalg.pinv(a.nan_to_num(0, 0, 0), rtol=tolerance)
    return (inverse @ b.unsqueeze(-1)).squeeze(-1)
