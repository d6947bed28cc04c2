"""What all update rules share."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from torchtd.functional import Scalar, evaluating, require_range, trainable, widened
from torchtd.losses.cuts import Cut
from torchtd.losses.targets import StateValue, Step, Target
from torchtd.transition import Transition

_HARMLESS = ("__init__", "__repr__", "extra_repr", "__dict__", "__weakref__", "__annotate_func__")


class Eligibility(Protocol):
    """The eligibility traces of one step, as a rule's `surrogate` receives them.

    A rule never handles the trace vector itself. It passes in an output, such as v(S), and gets
    back a stand-in whose gradient is the trace. Using the stand-in in the output's place turns a
    one-step update such as δ∇v(S) into δz.
    """

    @property
    def lam(self) -> Scalar:
        """λ, the decay of the traces."""

    def __call__(self, name: str, output: Tensor) -> Tensor:
        """Return a stand-in for `output`, `[B]`, whose gradient is the eligibility trace z̃.

            z̃ ← γc⁻z̃ + M∇output

        For state values c⁻ is the previous step's cut, such as λρ; for action values it is this
        step's. M is the batch's `weight`, which includes any emphasis. The rule multiplies the
        result by this step's ρ, which gives the book's z.

        Args:
            name: which of the rule's `traces_of` this is.
            output: this step's v or h, `[B]`.
        """

    def present(self, name: str, output: Tensor) -> Tensor:
        """Return a tensor with the same value and gradient as `output`, with no trace in it.

        Advancing the trace has already computed this step's gradient of `output`. The result reuses
        that gradient, which saves a second backward pass through the network.
        """


@dataclass(frozen=True)
class Needs:
    """What a rule cannot do without. The trainer refuses to run it otherwise.

    Attributes:
        linear: it needs a linear network.
        plain_sgd: it needs SGD with no momentum, weight decay or clipping.
        samples: it needs sampled steps, and cannot be run as an expected update.
        arrivals: it needs to know how each state was reached. The batch must then have `first`, and
            must have `rho` and `interest` even for action values or under replay.
    """

    linear: bool = False
    plain_sgd: bool = False
    samples: bool = False
    arrivals: bool = False


class Loss(nn.Module):
    """An update rule, as a surrogate loss whose gradient is minus the batch-mean update.

    Call it on a `Transition` to get a scalar. After `backward()`, a step of SGD applies the rule.
    The scalar's own value usually means nothing, so log `td_error` instead.

    A subclass defines `surrogate`, and may declare more about itself in the attributes below.

    Args:
        value: the network to train. It returns `[B]` or `[B, 1]` for state values and
            `[B, actions]` for action values.
        target: what to predict; state values by default.
        target_network: a copy of `value` to bootstrap from, which you keep up to date. It is
            frozen here. Rules that differentiate the bootstrap still do so through `value`.
    """

    traces_of: ClassVar[tuple[str, ...]] = ()
    """The names of the outputs for which the rule can use eligibility traces.

    `value` stands for v and `aux` for h. It is empty if the rule has no form with traces.
    """

    traces_as_made: ClassVar[bool] = False
    """Whether the trace of h sums past estimates as they were computed at the time.

    This decides the value of what `Eligibility` returns for h, and not its gradient. If false, that
    value is the sum that the present weights would give.
    """

    semi_gradient: ClassVar[bool] = False
    """Whether the target gets no gradient. Any n-step return can then take its place."""

    takes_target_network: ClassVar[bool] = True
    """Whether the trainer may give the rule a target network."""

    needs: ClassVar[Needs] = Needs()
    """What the rule requires of the network, the optimizer and the data."""

    rule_name: ClassVar[str]
    """A built-in rule's short name, for `algo.rule`."""

    theory: str | None = None
    """The `rule` of `exact.Method` that has the same expected update on linear features.

    It is None if there is no such rule. A subclass may lose this claim; see `stands_by`.
    """

    sparse = False
    """Whether the rule can take binary features as the indices of their ones.

    That is so if it passes observations only to its networks, and its gradient flows only through
    their outputs. A subclass may lose this claim; see `stands_by`.
    """

    clipped = False
    """Whether the ratios are clipped, and so no longer average 1. `Online` sets it."""

    def __init__(
        self,
        value: nn.Module,
        *,
        target: Target | None = None,
        target_network: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(target, Target | None):
            raise TypeError(f"target must be an object such as Greedy(), not {target!r}")
        self.value = value
        self.target = target or StateValue()
        self.target_network = target_network
        self._value_names = list(trainable(value, "value"))
        if not self._value_names:
            raise ValueError("value has nothing to train: is it frozen, or a target_network?")
        self._aux_names: list[str] = []
        if target_network is not None:
            if set(map(id, target_network.parameters())) & set(map(id, value.parameters())):
                raise ValueError("target_network shares parameters with value: pass a deepcopy")
            for parameter in trainable(target_network).values():
                parameter.requires_grad_(False)
        elif self.target.double:
            raise ValueError("double Q-learning needs a target_network")

    def forward(self, batch: Transition, eligibility: Eligibility | None = None) -> Tensor:
        """Check the batch, and return the mean of `surrogate` over its rows."""
        with reading(batch, self) as batch:
            return self.surrogate(batch, eligibility).mean()

    def objective(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """The same loss as `forward`, for a batch that has already been checked.

        If a subclass overrides `forward`, this calls it.
        """
        if type(self).forward is Loss.forward:
            return self.surrogate(batch, eligibility).mean()
        return self.forward(batch) if eligibility is None else self.forward(batch, eligibility)

    def surrogate(self, batch: Transition, eligibility: Eligibility | None) -> Tensor:
        """Each row's loss, `[B]`, whose gradient is minus that row's update.

        Args:
            batch: the steps to learn from, already checked.
            eligibility: this step's traces, or None for the rule's one-step form.
        """
        raise NotImplementedError

    def predict(self, obs: Tensor, action: Tensor | None = None) -> Tensor:
        """v(S) or q(S,A), `[B]`."""
        return self.target.select(widened(self.value(obs)), action, obs.shape[0])

    def bootstrap(self, step: Step) -> Tensor:
        """γ′ times the value of S′, `[B]`.

        The value comes from the target network if there is one, but any gradient flows through
        `value`. The networks run in evaluation mode, because dropout's noise would bias a maximum
        over actions upwards.
        """
        network = self.bootstrapping_network
        outputs = online = evaluated(network, step.next_obs)
        if network is not self.value and (self.target.double or torch.is_grad_enabled()):
            online = evaluated(self.value, step.next_obs)
            if online.requires_grad:
                outputs = outputs + (online - online.detach())
        return step.discount * self.target.next_value(outputs, online, step)

    def check_trace(self, cut: Cut) -> None:
        """Raise if the rule has no form with traces that are cut in this way."""
        if not self.traces_of:
            raise ValueError(f"{type(self).__name__} has no form with eligibility traces")

    @classmethod
    def stands_by(cls, promise: str) -> bool:
        """Whether the class attribute named `promise` can still be trusted for this class.

        `theory` and `sparse` are claims about a class's update, and a subclass that changes the
        update may make them false. So this returns False if a subclass has overridden a method
        without setting the attribute again. Overriding `__init__` or the repr does not count.
        """
        for kind, *parents in (cls.__mro__[i:] for i in range(len(cls.__mro__))):
            if promise in vars(kind):
                return True
            methods = [
                k for k, x in vars(kind).items() if hasattr(x, "__get__") and k not in _HARMLESS
            ]
            if any(name in vars(parent) for name in methods for parent in parents):
                return False
        return False

    @property
    def moves_idle_weights(self) -> bool:
        """Whether a weight can get gradient when its feature is zero."""
        return False

    @property
    def bootstrapping_network(self) -> nn.Module:
        """The network that gives the value of S′, which is `target_network` or else `value`."""
        return self.value if self.target_network is None else self.target_network

    def td_error(self, batch: Transition) -> Tensor:
        """δ for each row, without gradient. Log this: most surrogates measure no error."""
        with reading(batch, self) as batch:
            return td_error(self, batch)

    def value_parameters(self) -> dict[str, Tensor]:
        """What the rule trains in `value`, by name: all that was not frozen when it was built."""
        return {name: attrgetter(name)(self) for name in self._value_names}

    def aux_parameters(self) -> dict[str, Tensor]:
        """The parameters of h that the rule trains, by name. Empty if it has no h."""
        return {name: attrgetter(name)(self) for name in self._aux_names}

    def param_groups(self, lr: float, aux_lr_ratio: float = 1.0) -> list[dict[str, Any]]:
        """An optimizer's groups: step size `lr` for the values, `lr * aux_lr_ratio` for h."""
        require_range("lr", lr, 0)
        require_range("aux_lr_ratio", aux_lr_ratio, 0)
        groups = ((self.value_parameters(), lr), (self.aux_parameters(), lr * aux_lr_ratio))
        return [{"params": list(named.values()), "lr": size} for named, size in groups if named]


def evaluated(network: nn.Module, obs: Tensor) -> Tensor:
    """The network's outputs in evaluation mode, in at least float32."""
    with evaluating(network):
        return widened(network(obs))


def td_error(loss: Loss, batch: Transition) -> Tensor:
    """δ without gradient, for a batch that has already been checked."""
    with torch.no_grad(), evaluating(loss.value):
        return batch.reward + loss.bootstrap(batch) - loss.predict(batch.obs, batch.action)


@contextmanager
def reading(batch: Transition, loss: Loss) -> Iterator[Transition]:
    """Check a user's batch, and give it in the form that the rules rely on.

    Autocast is off inside the block. δ is a small difference of large values, and bfloat16
    would round a value near 100 to the nearest half.
    """
    batch.check()
    device = batch.discount.device.type
    batch = batch._replace(reward=widened(batch.reward), discount=widened(batch.discount))
    autocasting = torch.is_autocast_enabled(device)
    if autocasting:  # It would have brought the observations and the weights to one type.
        dtype = next(loss.value.parameters()).dtype
        batch = batch.map_obs(lambda obs: obs.to(dtype) if obs.is_floating_point() else obs)
    with torch.autocast(device, enabled=False) if autocasting else nullcontext():
        yield batch.without_terminal_states()
