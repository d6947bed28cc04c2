"""Tries a loss on a made-up batch, as a user's own loop would, to see what it needs and keeps."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from torchtd.attributes import (
    Place,
    as_tensor,
    assignments,
    in_form_of,
    is_helper,
    is_numeric,
    places,
)
from torchtd.blame import blaming, where
from torchtd.building.representation import Representation
from torchtd.errors import InputError
from torchtd.functional import as_buffers, evaluating
from torchtd.losses import Loss
from torchtd.naming import digest
from torchtd.transition import Successor, Transition

_LATE = 720_720
"""A count that is past any warm-up, and a multiple of most periods."""


@dataclass(frozen=True)
class Rehearsal:
    """What the rule was seen to do. Tensors go by their names in the loss.

    Attributes:
        second: whether it needs a second successor.
        trained: its parameters that get gradient, besides those that `param_groups` lists.
        kept: its other tensors, which it may change, each as it looks after a step.
        loose: the names in `kept` that the rule holds as Python numbers, or inside lists,
            dictionaries or objects. Between steps, each is stored in a buffer of the loss.
    """

    second: bool
    trained: list[str]
    kept: dict[str, Tensor]
    loose: list[str]

    def prepared(self, loss: Loss) -> Loss:
        """`loss`, with a buffer for each thing that it keeps."""
        if self.kept:
            as_buffers(loss)
            for name, (holder, key) in self._places(loss):
                loss.register_buffer(name, as_tensor(holder[key]), persistent=False)
        return loss

    @contextmanager
    def unpacked(self, loss: Loss) -> Iterator[None]:
        """Move each `loose` value from its buffer to where the rule keeps it, and back after the
        step."""
        for name, (holder, key) in self._places(loss):
            holder[key] = in_form_of(holder[key], getattr(loss, name))
        yield
        for name, (holder, key) in self._places(loss):
            setattr(loss, name, as_tensor(holder[key]).to(getattr(loss, name).device))

    def _places(self, loss: Loss) -> list[tuple[str, Place]]:
        found = _held(loss) if self.loose else {}
        return [(name, found[name][0]) for name in self.loose]


@dataclass
class _Traces:
    """Stands in for eligibility traces, and notes whether the rule asks for them."""

    lam: float = 0.5
    asked: list[str] = field(default_factory=list)

    def __call__(self, name: str, output: Tensor) -> Tensor:
        self.asked.append(name)
        return output

    def present(self, name: str, output: Tensor) -> Tensor:
        return output


def rehearse(loss: Loss, representation: Representation, rows: int, has_traces: bool) -> Rehearsal:
    """Take a trial step on a made-up batch of `rows` rows, and report what the rule did.

    The step may change `loss`, so pass a copy.
    """
    batch, second = _batch(representation, rows, loss.target.action_values), True
    traces = _Traces() if has_traces and loss.traces_of else None
    before = {name: (x, _content(x)) for name, (_, x) in _held(loss).items()}
    with blaming(f"A trial step of {type(loss).__name__} failed"):
        with suppress(Exception):
            objective, second = _step(loss, batch._replace(second=None), traces), False
        if second:
            objective = _step(loss, batch, traces)
        if not objective.requires_grad:
            raise InputError(
                f"{where(loss.surrogate)}: the result has no gradient. Is all of it detached?"
            )
        trained = _with_gradient(loss, objective)
    if traces and not traces.asked:
        raise InputError(
            f"{type(loss).__name__} never calls its eligibility, so algo.lam would do nothing."
        )

    again = partial(_step, loss, batch if second else batch._replace(second=None), traces)
    held, own = _held(loss), _own_tensors(loss)
    changed = [k for k, (_, x) in held.items() if k not in before or before[k][1] != _content(x)]
    loose = [
        name
        for name, ((_, key), x) in held.items()
        if name in before and is_numeric(before[name][0]) and is_numeric(x)
        if name in changed or isinstance(x, Tensor) or key in _assigned(loss)
    ]
    kept = {name: as_tensor(held[name][1]).clone() for name in loose}
    if counts := [held[name][0] for name in loose if type(before[name][0]) is int]:
        for holder, key in counts:  # A weight may get its first gradient after a warm-up.
            holder[key] = _LATE - 1
        with suppress(Exception):
            trained += [name for name in _with_gradient(loss, again()) if name not in trained]
    for name in (x for x in changed if x not in loose):
        _require_unread(loss, name, held[name][0], again)
    kept |= {name: x.detach() for name, x in own.items() if name not in trained}
    return Rehearsal(second, trained, kept, loose)


def _with_gradient(loss: Loss, objective: Tensor) -> list[str]:
    own = {name: x for name, x in _own_tensors(loss).items() if x.requires_grad and x.is_leaf}
    gradients = torch.autograd.grad(objective, [*own.values()], allow_unused=True) if own else ()
    return [name for name, x in zip(own, gradients, strict=True) if x is not None]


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


def _is_own(loss: Loss, name: str) -> bool:
    """Whether a tensor or layer is outside the networks that the trainer looks after."""
    networks = ["value", "target_network"]
    if loss.aux_parameters():
        networks.append("aux")
    return name.partition(".")[0] not in networks


def _own_tensors(loss: Loss) -> dict[str, Tensor]:
    tensors = dict(loss.named_parameters()) | dict(loss.named_buffers())
    return {name: x for name, x in tensors.items() if _is_own(loss, name)}


def _held(loss: Loss) -> dict[str, tuple[Place, Any]]:
    """All that the rule and its own layers hold besides their parameters and buffers."""
    usual = vars(nn.Module()).keys()
    return {
        f"{path}/{name}".replace(".", "/"): (place, x)
        for path, layer in loss.named_modules()
        if _is_own(loss, path)
        for name, place, x in places(vars(layer))
        if name.partition("/")[0] not in usual
    }


def _assigned(loss: Loss) -> set[str]:
    owners = [*loss.modules(), *(x for _, x in _held(loss).values() if is_helper(x))]
    return {name for x in owners for name in assignments(type(x))}


def _content(x: Any) -> object:
    """A summary of `x` that differs once `x` has changed.

    It ignores the contents of a list, dictionary or plain object, which `_held` lists separately.
    """
    if isinstance(x, list | dict):
        return len(x)
    return id(x) if is_helper(x) or callable(x) else digest([*x] if isinstance(x, deque) else x)


def _require_unread(loss: Loss, name: str, place: Place, step: Callable[[], Tensor]) -> None:
    """Raise if the rule's step reads this attribute, which cannot be carried between steps.

    An attribute that the step only writes, as for logging, is harmless.
    """
    holder, key = place
    usual, holder[key] = holder[key], _WriteOnly()
    try:
        step()
    except Exception as error:
        raise InputError(
            f"{where(loss.surrogate)}: {type(loss).__name__} carries self{name.replace('/', '.')} "
            "from one step to the next, and runs cannot share or save it. Keep it in numbers or "
            "tensors that __init__ makes."
        ) from error
    holder[key] = usual


class _WriteOnly:
    """Stands in for a list to which a rule may only append."""

    def append(self, _: object) -> None:
        pass
