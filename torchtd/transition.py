"""The batch that every loss reads."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

_OBSERVATIONS = ("obs", "next_obs")
_BY_ACTION = ("next_policy", "action_mask", "next_action_mask", "next_outputs")


class Successor(NamedTuple):
    """A second outcome from the same state, drawn independently of the first.

    For state values the action is drawn again too, and `rho` is its ratio.

    Attributes:
        reward: this outcome's R, `[B]`.
        discount: γ, or 0 where this outcome terminates, `[B]`.
        next_obs: this outcome's S′, `[B, ...]`.
        rho: the importance ratio of the action that led to it.
        next_action: A′, for the Sarsa target.
        next_rho: the ratio of A′, for the Sarsa target off-policy.
        next_policy: π(·|S′), `[B, actions]`, for the expected target.
        next_action_mask: which actions S′ allows, `[B, actions]`.
    """

    reward: Tensor
    discount: Tensor
    next_obs: Tensor
    rho: Tensor | None = None
    next_action: Tensor | None = None
    next_rho: Tensor | None = None
    next_policy: Tensor | None = None
    next_action_mask: Tensor | None = None


class Transition(NamedTuple):
    """B steps of experience. Every field has shape `[B]` unless it says otherwise.

    Attributes:
        obs: S, `[B, ...]`.
        reward: R.
        discount: γ, or 0 where the episode terminated. A time limit is not a termination:
            keep γ, and give the episode's final observation as `next_obs`.
        next_obs: S′, `[B, ...]`. Where `discount` is 0 it is never read, and may be anything.
        rho: π(A|S) / b(A|S). Leave it out on-policy.
        action: A, as an index. Needed for action values.
        next_action: A′, for the Sarsa target.
        next_rho: the ratio of A′, for the Sarsa target off-policy.
        next_policy: π(·|S′), `[B, actions]`, for the expected target.
        target_prob: π(A|S), for the tree-backup and ABTD traces.
        behavior_prob: b(A|S), from which a replay buffer recomputes the ratios as π changes.
        weight: how much each row counts.
        interest: I, for emphasis. 1 if left out.
        first: true on an episode's first step, where traces restart. Needed only if
            episodes can be truncated, since `discount` already shows a termination.
        second: another successor, for the residual gradient.
        action_mask: which actions S allows, `[B, actions]`. Only a replay buffer reads it.
        next_action_mask: which actions S′ allows. The target's policy chooses among these.
        next_outputs: what the network gave for S′ when the agent acted. Only a rollout reads it.
    """

    obs: Tensor
    reward: Tensor
    discount: Tensor
    next_obs: Tensor
    rho: Tensor | None = None
    action: Tensor | None = None
    next_action: Tensor | None = None
    next_rho: Tensor | None = None
    next_policy: Tensor | None = None
    target_prob: Tensor | None = None
    behavior_prob: Tensor | None = None
    weight: Tensor | None = None
    interest: Tensor | None = None
    first: Tensor | None = None
    second: Successor | None = None
    action_mask: Tensor | None = None
    next_action_mask: Tensor | None = None
    next_outputs: Tensor | None = None

    def tensors(self) -> dict[str, Tensor]:
        """The fields that are set, by name, without `second`."""
        return {name: x for name, x in self._asdict().items() if isinstance(x, Tensor)}

    def flat(self) -> dict[str, Tensor]:
        """All the tensors, with those of `second` under names such as `second.reward`."""
        second = self.second._asdict() if self.second else {}
        return self.tensors() | {f"second.{k}": x for k, x in second.items() if x is not None}

    @classmethod
    def of_flat(cls, fields: dict[str, Any]) -> "Transition":
        """The inverse of `flat`."""
        first = {name: x for name, x in fields.items() if "." not in name}
        second = {name.partition(".")[2]: x for name, x in fields.items() if "." in name}
        return cls(**first, second=Successor(**second) if second else None)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Transition":
        """Apply `function` to every tensor, as in `batch.map(lambda x: x.to("cuda"))`."""
        second = self.second and Successor._make(
            None if x is None else function(x) for x in self.second
        )
        fields = {k: x for k, x in self._asdict().items() if x is not None and k != "second"}
        return Transition(**{k: function(x) for k, x in fields.items()}, second=second)

    def map_obs(self, function: Callable[[Tensor], Tensor]) -> "Transition":
        """Apply `function` to the observations alone."""
        second = self.second and self.second._replace(next_obs=function(self.second.next_obs))
        return self._replace(
            obs=function(self.obs), next_obs=function(self.next_obs), second=second
        )

    def without_terminal_states(self) -> "Transition":
        """Return a batch in which S and A replace S′ and A′ wherever an episode terminated.

        A terminal S′ may hold anything, even NaN. Its value is multiplied by a discount of 0, but
        0 × NaN is still NaN, so it has to be replaced by something valid.
        """
        second = self.second and self.second._replace(**_stand_ins(self.second, self))
        return self._replace(**_stand_ins(self, self), second=second)

    def check(self) -> None:
        """Raise on any shape that would otherwise broadcast into a wrong update."""
        if not isinstance(self.obs, Tensor) or self.obs.dim() == 0 or not self.obs.shape[0]:
            raise ValueError("obs must be a tensor of shape [B, ...] with at least one row")
        _check_fields(self, self.obs.shape, "")
        if self.second is not None:
            _check_fields(self.second, self.obs.shape, "second.")

    def check_trajectories(self, **others: Tensor | None) -> None:
        """Like `check`, for fields that begin with the axes `[T, B]`. `others` must be `[T, B]`."""
        for name, x in _set_fields(self._asdict() | others, ""):
            shape = getattr(self.reward, "shape", ())
            axes = x.shape[:2] if name in (*_OBSERVATIONS, *_BY_ACTION) else x.shape
            if len(shape) != 2 or axes != shape:
                raise ValueError(
                    f"each field must have the axes [T, B], but reward has shape {list(shape)} "
                    f"and {name} has {list(x.shape)}"
                )
        _check_discount(self, "")


def _stand_ins(step: Transition | Successor, batch: Transition) -> dict[str, Any]:
    terminated = step.discount == 0
    fields: dict[str, tuple[Tensor | None, Any]] = {
        "next_obs": (step.next_obs, batch.obs),
        "next_action": (step.next_action, 0 if batch.action is None else batch.action),
        "next_policy": (step.next_policy, 0),
        "next_action_mask": (step.next_action_mask, True),
    }
    return {
        name: torch.where(terminated.view(-1, *[1] * (x.dim() - 1)), stand_in, x)
        for name, (x, stand_in) in fields.items()
        if x is not None
    }


def _set_fields(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Tensor]]:
    """The fields that are set, apart from `second`. Raises if one of them is not a tensor."""
    for name, x in fields.items():
        if x is None or name == "second":
            continue
        if not isinstance(x, Tensor):
            raise TypeError(
                f"{prefix}{name} must be a tensor with an entry for each sample, "
                f"not {type(x).__name__}"
            )
        yield name, x


def _check_fields(step: Transition | Successor, obs_shape: tuple[int, ...], prefix: str) -> None:
    rows = obs_shape[:1]
    for name, x in _set_fields(step._asdict(), prefix):
        expected = obs_shape if name in _OBSERVATIONS else rows
        if name in _BY_ACTION:
            expected = (*rows, *x.shape[-1:])
        if x.shape != expected:
            raise ValueError(
                f"{prefix}{name} has shape {list(x.shape)}, but obs of shape "
                f"{list(obs_shape)} calls for {list(expected)}"
            )
    _check_discount(step, prefix)


def _check_discount(step: Transition | Successor, prefix: str) -> None:
    if not step.discount.is_floating_point():
        raise TypeError(
            f"{prefix}discount has dtype {step.discount.dtype}. It is not a done flag: "
            "pass gamma * ~terminated, as floats"
        )
