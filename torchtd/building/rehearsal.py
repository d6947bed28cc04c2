"""Tries a loss on a made-up batch, as a user's own loop would, to see what it needs and keeps."""

import copy
import operator
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from torchtd.blame import blaming, where
from torchtd.building.representation import Representation
from torchtd.errors import InputError
from torchtd.functional import as_buffers, evaluating
from torchtd.losses import Loss
from torchtd.transition import Successor, Transition

_CONTAINERS = list, dict, set, deque


@dataclass(frozen=True)
class Rehearsal:
    """What the rule was seen to do. Tensors go by their names in the loss.

    Attributes:
        second: whether it needs a second successor.
        trained: its own parameters that get gradient, besides those of the networks it is given.
        kept: its other tensors, which it may change, each as it looks after a step.
        counters: those of them that are Python numbers in the rule's code.
    """

    second: bool
    trained: list[str]
    kept: dict[str, Tensor]
    counters: list[str]

    def prepared(self, loss: Loss) -> Loss:
        """`loss`, with a buffer for each thing that it keeps."""
        if self.kept:
            for name in self.counters:
                layer, _, attribute = name.rpartition(".")
                own = vars(loss.get_submodule(layer))
                own[attribute] = torch.as_tensor(own[attribute], dtype=torch.float64)
            as_buffers(loss)
        return loss


@dataclass
class _Traces:
    """Stands in for eligibility traces, and notes whether the rule asks for them."""

    lam: float = 0.5
    asked: list[str] = field(default_factory=list)

    def __call__(self, name: str, output: Tensor) -> Tensor:
        self.asked.append(name)
        return output


def rehearse(
    loss: Loss, given: list[str], representation: Representation, rows: int, traced: bool
) -> Rehearsal:
    """Changes `loss`. `given` names the networks that the trainer gave it."""
    batch, second = _batch(representation, rows, loss.target.action_values), True
    traces = _Traces() if traced and loss.traced else None
    before, name = _attributes(loss, given), type(loss).__name__
    with blaming(f"A trial step of {name} failed"):
        with suppress(Exception):
            objective, second = _step(loss, batch._replace(second=None), traces), False
        if second:
            objective = _step(loss, batch, traces)
        if not objective.requires_grad:
            raise InputError(
                f"{where(loss.surrogate)}: the result has no gradient. Is all of it detached?"
            )
        own = {
            k: p for k, p in loss.named_parameters() if not _within(k, given) and p.requires_grad
        }
        gradients = (
            torch.autograd.grad(objective, [*own.values()], allow_unused=True) if own else ()
        )
    if traces and not traces.asked:
        raise InputError(f"{name} never calls its eligibility, so algo.lam would do nothing.")

    trained = [k for k, gradient in zip(own, gradients, strict=True) if gradient is not None]
    tensors = dict(loss.named_parameters()) | dict(loss.named_buffers())
    kept = {k: x.detach() for k, x in tensors.items() if not _within(k, given) and k not in trained}
    changed = {
        k: x for k, x in _attributes(loss, given).items() if not _unchanged(before.get(k), x)
    }
    counters = [k for k, x in changed.items() if _is_plain(before.get(k)) and _is_plain(x)]
    for each in changed.keys() - counters:
        _require_unread(loss, each, batch if second else batch._replace(second=None), traces)
    kept |= {k: torch.as_tensor(changed[k], dtype=torch.float64).detach() for k in counters}
    return Rehearsal(second, trained, kept, counters)


def _step(loss: Loss, batch: Transition, traces: _Traces | None) -> Tensor:
    with torch.enable_grad(), evaluating(loss.value):
        if type(loss).forward is not Loss.forward:
            return loss.objective(batch, traces)
        rows = loss.surrogate(batch, traces)
    if not isinstance(rows, Tensor) or rows.numel() not in (1, len(batch.reward)):
        found = list(rows.shape) if isinstance(rows, Tensor) else type(rows).__name__
        raise InputError(
            f"{where(loss.surrogate)}: a batch of {len(batch.reward)} gave {found}, where a rule "
            "gives one number a row. The likely cause: a [B, 1] was combined with a [B]"
        )
    return rows.mean()


def _batch(representation: Representation, rows: int, control: bool) -> Transition:
    obs = representation.example(2 * rows).cpu()
    one = torch.ones(rows, dtype=representation.dtype)
    off_policy = not control or representation.setting.algo.policy != "behavior"
    fields: dict[str, Any] = {"rho": one} if off_policy else {}
    if control:
        actions = representation.problem.num_outputs
        fields |= {"next_action": 0 * one.long(), "next_rho": fields.get("rho")}
        fields["next_policy"] = one[:, None].expand(rows, actions) / actions
    second = Successor(one, one / 2, obs[rows:], **fields)
    more = {"action": 0 * one.long(), "first": 0 * one, "target_prob": one, "behavior_prob": one}
    return Transition(
        obs[:rows],
        one,
        one / 2,
        obs[rows:],
        **fields,
        **more,
        interest=one,
        weight=one,
        second=second,
    )


def _within(name: str, networks: list[str]) -> bool:
    return name.partition(".")[0] in networks


def _layers(loss: Loss, given: list[str]) -> Iterator[tuple[str, nn.Module]]:
    return ((name, x) for name, x in loss.named_modules() if not _within(name, given))


def _attributes(loss: Loss, given: list[str]) -> dict[str, Any]:
    """The plain attributes of the rule and of its own layers. A container is copied."""
    usual = vars(nn.Module()).keys()
    return {
        f"{path}.{name}".lstrip("."): copy.copy(x) if isinstance(x, _CONTAINERS) else x
        for path, layer in _layers(loss, given)
        for name, x in vars(layer).items()
        if name not in usual
    }


def _unchanged(old: Any, new: Any) -> bool:
    if isinstance(new, _CONTAINERS) and type(old) is type(new):
        olds, news = ([*x.values()] if isinstance(x, dict) else [*x] for x in (old, new))
        return len(olds) == len(news) and all(map(operator.is_, olds, news))
    return old is new


def _is_plain(x: Any) -> bool:
    return isinstance(x, int | float | Tensor)


def _require_unread(loss: Loss, name: str, batch: Transition, traces: _Traces | None) -> None:
    """An attribute that a step only writes, for logging, is harmless. One that it reads is lost."""
    layer, _, attribute = name.rpartition(".")
    vars(loss.get_submodule(layer))[attribute] = object()
    try:
        _step(loss, batch, traces)
    except Exception as error:
        raise InputError(
            f"{where(loss.surrogate)}: {type(loss).__name__} carries self.{name} from one step to "
            "the next, and runs cannot share or save it. Make it a number or a tensor in __init__."
        ) from error
