"""Gradient-TD rules: a second estimate h(S) of the expected TD error corrects the update.

Each rule is a surrogate in which `.detach()` marks the factors that the update holds fixed.
The equations are for linear values with the trace z ← ρ(γλz + x), which is ρx for one step.
For a network, read ∇v for x and h(S) for h·x.
"""

from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from torchtd.functional import Scalar, call_with, require_range, times, trainable
from torchtd.keys import Defaults, Number
from torchtd.losses import cuts
from torchtd.losses.base import Eligibility, Loss, Needs
from torchtd.nets import AuxHead, Tangent
from torchtd.transition import Transition


class Terms(NamedTuple):
    """The quantities that the rules are written in, each `[B]`.

    z is the eligibility trace, including this step's ρ and the row's weight.

    Attributes:
        v: the prediction, v(S) or q(S,A).
        h: the estimate of the expected TD error at S.
        bootstrap: γ′v(S′), with gradient.
        delta: δ, detached.
        z_v: a stand-in for v whose gradient, in the weights of v, is z.
        z_h: a stand-in for h whose gradient, in the weights of h, is z. Its value is z·h.
        correction: a term whose gradient is γ′(1 − λ′)(z·h)x′.
        rho: the importance ratio of the TD error, or None if it needs none.
        weight: the batch's `weight`, or None.
    """

    v: Tensor
    h: Tensor
    bootstrap: Tensor
    delta: Tensor
    z_v: Tensor
    z_h: Tensor
    correction: Tensor
    rho: Tensor | None
    weight: Tensor | None


class GradientTD(Loss):
    """The base of the rules with an auxiliary estimate. By default Δh = ηα[δz − (h·x)x].

    Args:
        value: the network to train.
        aux: h, with outputs shaped like the values: a module of its own, an `AuxHead` on the
            last hidden layer of `value`, or a `Tangent`. Start its last layer at zero. It
            trains no parameter that it shares with `value`.
        rho_on_aux: weight all of h's update by ρ, Δh = ηαρ(δ − h·x)x, as in section 11.7 of
            Sutton & Barto. The expected update is the same.
        **options: `target` and `target_network`, as for `Loss`.
    """

    traces_of: ClassVar[tuple[str, ...]] = ("value", "aux")

    def __init__(
        self, value: nn.Module, aux: nn.Module, *, rho_on_aux: bool = False, **options: Any
    ) -> None:
        super().__init__(value, **options)
        self.aux = aux
        self.rho_on_aux = rho_on_aux
        of_value = set(map(id, value.parameters()))
        self._shared = [name for name, p in aux.named_parameters() if id(p) in of_value]
        self._aux_names = [f"aux.{name}" for name in trainable(aux) if name not in self._shared]
        if not self._aux_names:
            raise ValueError("aux has no parameters of its own: pass a second module")
        if isinstance(aux, AuxHead) and not hasattr(value, "forward_with_hidden"):
            raise ValueError(
                "an AuxHead needs value.forward_with_hidden(obs) -> (outputs, hidden). "
                "Add that method, or pass a module of its own as aux"
            )

    @property
    def moves_idle_weights(self) -> bool:
        """True with a `Tangent`, whose curvature term can reach any weight."""
        return isinstance(self.aux, Tangent)

    def check_trace(self, cut: cuts.Cut) -> None:
        """Raise if h is a `Tangent`, or if the rule's correction does not hold for this cut."""
        if isinstance(self.aux, Tangent):
            raise ValueError("the exact nonlinear rules have no form with eligibility traces")
        if cut is not cuts.importance and not self.traces_as_made:
            name = type(self).__name__
            raise ValueError(f"{name}'s correction holds for importance-sampled traces only")

    def predict_both(self, obs: Tensor, action: Tensor | None) -> tuple[Tensor, Tensor]:
        """v and h, each `[B]`."""
        if isinstance(self.aux, AuxHead):
            v, hidden = self.value.forward_with_hidden(obs)  # type: ignore[operator]
            h = self.aux(hidden.detach())
        elif isinstance(self.aux, Tangent):
            v, h = self.value(obs), self.aux(self.value, obs)
        elif self._shared:
            own = dict(self.aux.named_parameters())
            frozen = {name: own[name].detach() for name in self._shared}
            v, h = self.value(obs), call_with(self.aux, frozen, self.aux, obs)
        else:
            v, h = self.value(obs), self.aux(obs)
        rows = obs.shape[0]
        if h.numel() != v.numel():
            raise ValueError(f"aux gives {list(h.shape)}, but value gives {list(v.shape)}")
        return self.target.select(v, action, rows), self.target.select(h, action, rows)

    def terms(self, batch: Transition, eligibility: Eligibility | None) -> Terms:
        """Compute the `Terms` of a batch, with traces if `eligibility` is not None."""
        v, h = self.predict_both(batch.obs, batch.action)
        bootstrap, rho = self.bootstrap(batch), self.target.ratio(batch)
        delta = (batch.reward + bootstrap - v).detach()
        if eligibility is None:
            z_v, z_h = times(v, batch.weight, rho), times(h, batch.weight, rho)
            correction = z_h.detach() * bootstrap
        else:
            z_v, z_h = times(eligibility("value", v), rho), times(eligibility("aux", h), rho)
            correction = (1 - eligibility.lam) * z_h.detach() * bootstrap
        return Terms(v, h, bootstrap, delta, z_v, z_h, correction, rho, batch.weight)

    def aux_loss(self, t: Terms) -> Tensor:
        """Each row's loss for h, `[B]`, whose gradient is minus h's update."""
        square = times(0.5 * t.h.square(), t.weight, t.rho if self.rho_on_aux else None)
        return square - t.delta * t.z_h


class TDC(GradientTD):
    """TD with gradient correction (Sutton et al. 2009; Sutton & Barto, section 11.7).

        Δw = α[δz − γ′(1 − λ′)(z·h)x′],    Δh = ηα[δz − (h·x)x]

    h·x is a second estimate, of the expected TD error at S. z is the eligibility trace, z ← ρ(γλz +
    x), and λ′ is λ at the next step. Without traces z = ρx and λ′ = 0. For a network, read ∇v for x
    and h(S) for h·x. v and h are each `[B]`. `value` receives gradient through both S and S′, and
    `aux` through S.

    With the `Expected` target this is GQ; with `Greedy`, Greedy-GQ, or QC for a network.

    Args:
        value: the network to train.
        aux: h, with outputs shaped like the values. It is a separate module, an `AuxHead` on the
            last hidden layer of `value`, or a `Tangent`. Start its last layer at zero. Its loss
            does not train any parameter that it shares with `value`.
        **options: `target` and `target_network`, as for `Loss`, and `rho_on_aux`. If that is true,
            all of h's update is weighted by ρ, as in the book: Δh = ηαρ(δ − h·x)x. The expected
            update is the same.

    >>> value, aux = nn.Linear(2, 1, bias=False), nn.Linear(2, 1, bias=False)
    >>> loss = TDC(value, aux)
    >>> optimizer = torch.optim.SGD(loss.param_groups(lr=0.005, aux_lr_ratio=10))
    >>> x = torch.eye(2)
    >>> loss(Transition(x, torch.ones(2), torch.full((2,), 0.9), x.flip(0))).backward()
    >>> optimizer.step()
    """

    rule_name, sparse = "tdc", True
    theory: str | None = "tdc"

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's loss, `[B]`, whose gradient is −δz plus the correction, and h's loss."""
        t = self.terms(batch, eligibility)
        return t.correction - t.delta * t.z_v + self.aux_loss(t)


class TDRC(TDC):
    """TDC with h regularised towards zero (Ghiassian et al. 2020).

        Δw = α[δz − γ′(1 − λ′)(z·h)x′],    Δh = ηα[δz − (h·x)x − βh]

    The notation, shapes and flow of gradient are those of `TDC`. With the `Greedy` target this is
    QRC. Parameters that h shares with the values are not regularised.

    Args:
        value: the network to train.
        aux: the module that gives h, in any of the forms that `TDC` takes.
        beta: β, the strength with which h is regularised towards zero.
        **options: `rho_on_aux`, as for `TDC`, and `target` and `target_network`, as for `Loss`.
    """

    rule_name, sparse = "tdrc", True
    theory: str | None = "tdrc"

    def __init__(
        self,
        value: nn.Module,
        aux: nn.Module,
        beta: Annotated[Scalar, Number()] = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(value, aux, **options)
        require_range("beta", beta, 0)
        self.beta = beta

    @property
    def moves_idle_weights(self) -> bool:
        """True also if β is above 0, since all of h's weights then decay at every step."""
        return bool(self.beta) or super().moves_idle_weights

    def aux_loss(self, t: Terms) -> Tensor:
        """TDC's loss for h plus ½β‖h‖², `[B]`."""
        first, *rest = (p.square().sum() for p in self.aux_parameters().values())
        return super().aux_loss(t) + times(0.5 * self.beta * sum(rest, first), t.weight)


class StreamingTDRC(TDRC):
    """TDRC(λ) as Elelimy et al. (2025) write it; with the `Greedy` target, their QRC(λ).

        Δw = α[δz − (h·x)x − z_h∇δ],    z_h ← γλz_h + h·x

    z_h is a scalar trace of the estimates h·x, each as it was computed at its own step. The
    correction for a step is applied one step later than in `TDRC`, which keeps it right wherever
    traces are cut. With λ = 0 the two rules agree on-policy.

    The arguments, the update of h and the rest of the notation are those of `TDRC`.
    """

    rule_name, theory, sparse = "streaming_tdrc", None, True
    traces_as_made, needs = True, Needs(samples=True)
    defaults: ClassVar[Defaults] = (  # Based on the paper's settings
        {
            "when": {"control": True, "deep": True},
            "set": {
                "net.activation": "leaky_relu",
                "net.layer_norm": True,
                "algo.aux_lr_ratio": 0.1,
            },
        },
        {"when": {"control": True, "deep": True, "finite": False}, "set": {"algo.normalize": True}},
        {"when": {"control": True, "deep": True, "optim": "sgd"}, "set": {"optim.lr": 0.0005}},
        {
            "when": {"control": True, "net": "conv"},
            "set": {
                "net.sparsity": 0.9,
                "algo.epsilon": 0.01,
                "algo.explore_steps": 1_000_000,
                "steps": 5_000_000,
            },
        },
        {"when": {"control": True, "net": "conv", "optim": "sgd"}, "set": {"optim.lr": 0.0001}},
    )

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's loss for v and h together, `[B]`, with the correction z_h∇δ."""
        t = self.terms(batch, eligibility)
        if eligibility:
            t = t._replace(v=eligibility.present("value", t.v), h=eligibility.present("aux", t.h))
        correction = t.z_h.detach() * (t.bootstrap - t.v) + times(t.h.detach(), t.weight) * t.v
        return correction - t.delta * t.z_v + self.aux_loss(t)


class GTD2(GradientTD):
    """GTD2, a gradient-TD rule (Sutton et al. 2009; Sutton & Barto, section 11.7).

        Δw = α[ρ(h·x)x − γ′(1 − λ′)(z·h)x′],    Δh = ηα[δz − (h·x)x]

    The TD error trains only h, and reaches the values through it. The arguments, notation, shapes
    and flow of gradient are those of `TDC`.
    """

    rule_name, theory, sparse = "gtd2", "gtd2", True

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's loss for v and h together, `[B]`. Only h's part contains δ."""
        t = self.terms(batch, eligibility)
        return t.correction - times(t.h.detach(), t.rho, t.weight) * t.v + self.aux_loss(t)


class ProximalGTD2(GTD2):
    """GTD2 with an extragradient step (Mahadevan et al. 2014).

    It first takes a trial SGD step of GTD2 on both w and h. It then evaluates GTD2's update at the
    trial weights, with the same batch and trace, and applies that update to the original weights.
    No gradient flows through the trial step.

    Args:
        value: the network to train.
        aux: the module that gives h, in any of the forms that `TDC` takes.
        lr: α, the size of the trial step for the values.
        aux_lr_ratio: η, the size of the trial step for h, as a multiple of `lr`.
        **options: `rho_on_aux`, as for `TDC`, and `target` and `target_network`, as for `Loss`.
    """

    rule_name, theory, sparse = "proximal_gtd2", "gtd2", True

    def __init__(
        self,
        value: nn.Module,
        aux: nn.Module,
        lr: Scalar,
        aux_lr_ratio: Scalar = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(value, aux, **options)
        require_range("lr", lr, 0)
        require_range("aux_lr_ratio", aux_lr_ratio, 0)
        self.lr, self.aux_lr_ratio = lr, aux_lr_ratio

    @property
    def moves_idle_weights(self) -> bool:
        """Always true, since the trial step also moves the weights of S′ before they are read."""
        return True

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """GTD2's loss for each row, `[B]`, evaluated at the weights after the trial step."""
        gtd2, of_aux = super().surrogate, self.aux_parameters()
        weights = self.value_parameters() | of_aux

        def at(point: dict[str, Tensor]) -> Tensor:
            return call_with(self, point, gtd2, batch, eligibility)

        slope = torch.func.grad(lambda point: at(point).mean())(
            {name: p.detach() for name, p in weights.items()}
        )
        sizes = {name: self.lr * (self.aux_lr_ratio if name in of_aux else 1) for name in weights}
        return at({name: p - sizes[name] * slope[name].detach() for name, p in weights.items()})


class HTD(GradientTD):
    """Hybrid TD (Hackman 2012; White & White 2016): TD on-policy, corrected only off it.

    With the behaviour policy's trace z_b ← γλz_b + x:

        Δw = α[δz + ((z − z_b)·h)(x − γ′x′)],    Δh = ηα[δz − (z_b·h)(x − γ′x′)]

    On-policy z = z_b, so the correction to Δw vanishes. Both `value` and `aux` receive gradient
    through S and S′. The rest of the notation is that of `TDC`. It is for state values only.

    Args:
        value: the network to train.
        aux: the module that gives h, or an `AuxHead`. It cannot be a `Tangent`.
        **options: `target` and `target_network`, as for `Loss`.
    """

    rule_name, theory, sparse = "htd", "htd", True
    traces_of = ("value", "aux", "behavior_aux")

    def __init__(self, value: nn.Module, aux: nn.Module, **options: Any) -> None:
        super().__init__(value, aux, **options)
        if self.target.action_values or self.rho_on_aux or isinstance(aux, Tangent):
            raise ValueError("HTD is defined for state values, without rho_on_aux or a Tangent")

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's loss for v and h together, `[B]`. It evaluates h at S′ as well as at S."""
        t = self.terms(batch, eligibility)
        z_b = eligibility("behavior_aux", t.h) if eligibility else times(t.h, t.weight)
        next_h = self.predict_both(batch.next_obs, None)[1]
        value_loss = (t.z_h - z_b).detach() * (t.bootstrap - t.v) - t.delta * t.z_v
        aux_loss = z_b.detach() * (t.h - batch.discount * next_h) - t.delta * t.z_h
        return value_loss + aux_loss
