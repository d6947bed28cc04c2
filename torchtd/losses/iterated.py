"""Gradient iterated TD."""

from typing import Annotated, Any

import torch
from torch import Tensor, nn

from torchtd.functional import Scalar, evaluating, require_range, times, trainable
from torchtd.keys import Number
from torchtd.losses.base import Eligibility, Loss
from torchtd.nets import AuxHead, Heads
from torchtd.transition import Transition


class IteratedTD(Loss):
    """Gradient iterated TD (arXiv 2603.07833): K heads, each fitted to the previous one's backup.

        δ_k = R + γ′v_{k−1}(S′) − v_k(S),    Δw = αρ Σ_k [δ_k∇v_k(S) − h_k(S)γ′∇v_{k−1}(S′)]

    v_k is the output of head k, `[B]`. v₀ is frozen: it is the first head of the target network.
    Each h_k learns ρδ_k, as in TDRC. The heads and their shared body receive gradient through both
    S and S′; h's loss trains only `aux`. With exact h, the expected update is −½∇Σ_k‖Bv_{k−1} −
    v_k‖², where B is the Bellman operator.

    The heads thus form a chain of K backups from v₀. To move the chain on by one backup, copy
    `value` to the target network, and then pass the heads' parameters through `heads.shifted`.

    Args:
        value: a `Heads`.
        aux: an `AuxHead` with as many outputs as all the heads together.
        beta: β, the strength with which h is regularised towards zero.
        **options: `target` and `target_network`, as for `Loss`. The target network is required.
    """

    rule_name = "iterated"
    value: Heads

    def __init__(
        self,
        value: nn.Module,
        aux: nn.Module,
        beta: Annotated[Scalar, Number()] = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(value, **options)
        require_range("beta", beta, 0)
        if not (isinstance(value, Heads) and isinstance(aux, AuxHead) and self.target_network):
            raise ValueError(
                "iterated TD needs several heads (algo.heads), an AuxHead and a target network "
                "(algo.target_every)"
            )
        if self.target.double:
            raise ValueError("iterated TD has no double form")
        self.aux, self.beta = aux, beta
        self._aux_names = list(trainable(aux, "aux"))

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's loss, `[B]`, summed over the heads."""
        frozen: Any = self.target_network
        count, (values, hidden) = self.value.count, self.value.each(batch.obs)
        with evaluating(self):
            onward = [x.each(batch.next_obs)[0] for x in (frozen, self.value)]
        before = torch.cat([onward[0][:, :1], onward[1][:, :-1]], 1).flatten(0, 1)
        # From here on, each step has a row for each head.
        steps = batch.map(lambda x: x.repeat_interleave(count, 0))
        v, h = (
            self.target.select(x.reshape(before.shape), steps.action, len(before))
            for x in (values, self.aux(hidden.detach()))
        )
        bootstrap = steps.discount * self.target.next_value(before, before, steps)
        delta = (steps.reward + bootstrap - v).detach()
        rows = times(h.detach() * bootstrap - delta * (v + h), self.target.ratio(steps))
        size = torch.stack([p.square().sum() for p in self.aux_parameters().values()]).sum()
        total = (rows + 0.5 * h.square()).view(-1, count).sum(1) + 0.5 * self.beta * size
        return times(total, batch.weight)
