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

    z is the eligibility trace, and A⁺ the pseudoinverse. Call it once per time step, with features
    `[B, d]` as observations, and read the weights with `solve`. Each row is a separate stream of
    experience, as for `Online`. Nothing receives gradient. The sums are in float64.

    Args:
        num_features: d, the length of a feature vector.
        lam: λ, the decay of the trace.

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
        """Add one step of each stream to A and b."""
        batch.check()
        state = self.state or self.initial_state(batch)
        if batch.obs.shape != state["z"].shape:
            raise ValueError(
                f"obs has shape {list(batch.obs.shape)}, but this LSTD follows "
                f"{list(state['z'].shape)}: one row per stream, one column per feature"
            )
        self.state = self.advance(state, batch.without_terminal_states())

    def solve(self, state: Tree | None = None) -> Tensor:
        """The weights A⁺b, `[..., d]`, from `state` or else from the steps seen so far.

        If the data leave them undetermined, this is the solution of least norm.
        """
        state = state or self.state
        if not state:
            return torch.zeros(self.num_features, dtype=torch.float64)
        return solution(state["A"], state["b"])

    def get_extra_state(self) -> Tree:
        """A, b and the traces, for `state_dict()`."""
        return self.state

    def set_extra_state(self, state: Tree) -> None:
        """Restore what `get_extra_state` returned."""
        self.state = state

    def initial_state(self, batch: Transition) -> Tree:
        """Zeros for A, `[d, d]`, for b, `[d]`, and for the traces z, `[B, d]`."""
        d, like = self.num_features, batch.discount.double()
        return {
            "A": like.new_zeros(d, d),
            "b": like.new_zeros(d),
            "z": like.new_zeros(len(like), d),
        }

    def advance(self, state: Tree, batch: Transition) -> Tree:
        """Return the state after one more step. It changes neither `state` nor this object."""
        batch = batch.map(lambda x: x.detach().double())
        x = per_row(times(torch.ones_like(batch.reward), batch.weight), batch.obs)
        z, carried = accumulate(state["z"], x, batch, cuts.importance(self.lam, batch), False)
        z = per_row(cuts.importance(1.0, batch), z)
        change = batch.obs - per_row(batch.discount, batch.next_obs)
        a, b = sums(z, change, batch.reward)
        return {"A": state["A"] + a, "b": state["b"] + b, "z": carried}


def sums(z: Any, change: Any, reward: Any) -> tuple[Any, Any]:
    """What some steps add to A and to b. The arguments may be tensors or sparse arrays.

    Each has one row per step: `z` is the trace, `change` is x − γ′x′, and `reward` is R.
    """
    return z.T @ change, z.T @ reward


def solution(a: Tensor, b: Tensor, tolerance: float = 1e-10) -> Tensor:
    """A⁺b, where singular values of A below `tolerance` times the largest count as zero."""
    inverse: Tensor = torch.linalg.pinv(a.nan_to_num(0, 0, 0), rtol=tolerance)
    return (inverse @ b.unsqueeze(-1)).squeeze(-1)
