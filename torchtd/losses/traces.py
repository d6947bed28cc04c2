"""Backward-view eligibility traces, for any network."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchtd.functional import Scalar, call_with, per_row, times
from torchtd.losses import cuts
from torchtd.losses.base import Loss
from torchtd.transition import Transition
from torchtd.trees import Tree, tree_map


def accumulate(
    carried: Any, increment: Any, batch: Transition, c: Tensor, action_values: bool
) -> tuple[Any, Any]:
    """One step of z ← γcz + increment, on a tree of `[B, ...]` tensors.

    For action values, the old trace is cut by the c of this step's action. For state values it is
    cut by that of the previous step's, so this step's c is applied to what is carried onwards.

    Returns z, and what to pass as `carried` at the next step, which is already discounted.
    """
    entering, leaving = (c, batch.discount) if action_values else (None, c * batch.discount)
    if batch.first is not None:
        entering = times((batch.first == 0).to(c.dtype), entering)
    if entering is not None:
        carried = tree_map(lambda old: per_row(entering, old), carried)
    z = tree_map(torch.add, carried, increment)
    return z, tree_map(lambda new: per_row(leaving, new), z)


@dataclass(frozen=True)
class Trace:
    """Accumulating traces with decay λ (Sutton & Barto, chapter 12), one per row of the batch.

        z ← γcz + ∇v(S)

    c is the coefficient that `cut` gives. z has one entry for each weight, so any network can be
    used.

    The gradient-TD rules also need the decayed sum of h's past outputs at the present weights θ.
    Each output is replaced by its tangent at the weights that gave it, which makes the sum offset +
    ⟨z, θ⟩. The gradient of that is z. Its value is exactly z·h for a linear h, and is right to
    first order for any other.

    Args:
        lam: λ, the decay of the trace.
        cut: the off-policy correction, as a function from `torchtd.losses.cuts`.
    """

    lam: Scalar
    cut: cuts.Cut = cuts.importance

    def __post_init__(self) -> None:
        cuts.require_lambda(self.lam, self.cut)

    def check(self, loss: Loss) -> None:
        """Raise if `loss` cannot be used with traces that have this cut."""
        if self.cut is cuts.peng:
            raise ValueError("Peng's return has no trace. Use it with lambda_returns")
        loss.check_trace(self.cut)

    def carry(
        self, name: str, carried: Any, increment: Any, batch: Transition, loss: Loss
    ) -> tuple[Any, Any]:
        """Add `increment`, times each row's weight, to the trace of the output `name`.

        `name` is one of the rule's `traces_of`. Returns this step's trace, and what to pass as
        `carried` at the next step.
        """
        cut = cuts.uncorrected if name == "behavior_aux" else self.cut
        if batch.weight is not None:
            increment = tree_map(partial(per_row, batch.weight), increment)
        early = loss.target.action_values and cut is not cuts.late_retrace
        return accumulate(carried, increment, batch, cut(self.lam, batch), early)

    def initial_state(self, loss: Loss, batch: Transition) -> Tree:
        """Zero traces for each of the rule's `traces_of`, with one row per row of `batch`."""
        rows = len(batch.reward)
        state: Tree = {}
        for name in loss.traces_of:
            weights = _weights(loss, name)
            state[name] = {"z": {key: p.new_zeros(rows, *p.shape) for key, p in weights.items()}}
            if name != "value":
                state[name]["offset"] = torch.zeros_like(batch.discount)
        return state

    def advance(self, state: Tree, batch: Transition, loss: Loss) -> tuple["StepTraces", Tree]:
        """Add this step to the traces. Returns them, for the rule, and the next state."""
        now, carried, gradients = {}, {}, {}
        for name in loss.traces_of:
            increment = _linearise(loss, name, batch)
            gradients[name] = increment["z"]
            now[name], carried[name] = self.carry(name, state[name], increment, batch, loss)
        return StepTraces(self.lam, loss, now, gradients), carried


@dataclass(frozen=True)
class StepTraces:
    """The traces of one step, as an `Eligibility`.

    Attributes:
        lam: λ.
        loss: the rule that uses them.
        traces: for each output's name, its trace `z`, and for h its `offset` too. See `Trace`.
        gradients: for each output's name, its gradient at this step alone.
    """

    lam: Scalar
    loss: Loss
    traces: Tree
    gradients: Tree

    def __call__(self, name: str, output: Tensor) -> Tensor:
        trace = self.traces[name]
        product = _dot(trace["z"], _weights(self.loss, name))
        if self.loss.traces_as_made:
            product = product - product.detach()
        return product + trace["offset"] if "offset" in trace else product

    def present(self, name: str, output: Tensor) -> Tensor:
        product = _dot(self.gradients[name], _weights(self.loss, name))
        return output.detach() + (product - product.detach())

    def of_values(self, batch: Transition) -> dict[str, Tensor]:
        """The book's z for each weight of the values, with this step's ratio in it."""
        rho, z = self.loss.target.ratio(batch), self.traces["value"]["z"]
        return z if rho is None else tree_map(partial(per_row, rho), z)


def gradients(loss: Loss, batch: Transition) -> dict[str, Tensor]:
    """Each row's ∇v(S) or ∇q(S,A), as `[B, *shape]` for each of `loss.value_parameters()`."""
    return _linearise(loss, "value", batch)["z"]


def _weights(loss: Loss, name: str) -> dict[str, Tensor]:
    return loss.value_parameters() if name == "value" else loss.aux_parameters()


def _dot(z: dict[str, Tensor], weights: dict[str, Tensor]) -> Tensor:
    first, *rest = ((z[key] * weights[key]).reshape(len(z[key]), -1).sum(1) for key in z)
    return sum(rest, first)


def _linearise(loss: Any, name: str, batch: Transition) -> Tree:
    """The tangent of v or h at the present weights θ, for each row: offset + ⟨z, θ⟩.

    `z` is the row's gradient. Only h needs an `offset`. If the rule sets `traces_as_made`, the
    offset is the output itself.
    """

    def output(weights: dict[str, Tensor], row: dict[str, Tensor]) -> Tensor:
        obs, action = row["obs"][None], row["action"][None] if "action" in row else None
        if name == "value":
            return call_with(loss, weights, loss.predict, obs, action)[0]
        return call_with(loss, weights, loss.predict_both, obs, action)[1][0]

    weights = tree_map(Tensor.detach, _weights(loss, name))
    rows = {key: x for key, x in batch.tensors().items() if key in ("obs", "action")}
    differentiate = torch.func.grad_and_value(output)
    with torch.no_grad():
        if len(batch.reward) == 1:  # One stream needs no vmap, which some networks cannot take.
            z, outputs = differentiate(weights, tree_map(lambda x: x[0], rows))
            z, outputs = tree_map(lambda x: x[None], z), outputs[None]
        else:
            z, outputs = torch.func.vmap(differentiate, (None, 0), randomness="different")(
                weights, rows
            )
    if name == "value":
        return {"z": z}
    return {"z": z, "offset": outputs if loss.traces_as_made else outputs - _dot(z, weights)}
