"""The optimizer that a setting names."""

from typing import Any

import torch

from torchtd.building import choices
from torchtd.config.schema import Keys, Setting
from torchtd.functional import Scalar
from torchtd.losses import Loss
from torchtd.optim.stock import Make


def optimizer_kind(setting: Setting) -> str | None:
    """The built-in option that the optimizer is, or derives from."""
    return choices.kind("optim", choices.part_of("optim", setting.optim).maker)


def is_sgd(setting: Setting) -> bool:
    """Whether it is torch's SGD itself, and not a subclass that may step in another way."""
    return choices.part_of("optim", setting.optim).maker is torch.optim.SGD


def follows_the_gradient(setting: Setting) -> bool:
    """Whether the optimizer comes to rest where the mean gradient is zero.

    Weight decay, `maximize` and clipping each rule that out.
    """
    modifiers = map(setting.optim.options.get, ("weight_decay", "maximize"))
    return not any(modifiers) and not setting.optim.clip_norm


def is_plain_sgd(setting: Setting) -> bool:
    momentum = setting.optim.options.get("momentum")
    return is_sgd(setting) and not momentum and follows_the_gradient(setting)


def constructor(run: Keys[Any]) -> Make:
    part = choices.part_of("optim", run.optim)

    def make(groups: list[dict[str, Any]], lr: Scalar) -> torch.optim.Optimizer:
        return part.build(run.optim.options, groups, lr=lr, foreach=False)

    return make


def step_sizes(
    loss: Loss, lr: Scalar, aux_lr_ratio: Scalar, others: list[str]
) -> list[tuple[list[str], Scalar]]:
    """For each of the loss's parameter groups, the names of its weights and its step size.

    `others` names the rule's own weights, which may be in no group. Such a weight gets h's step
    size if it is in `aux`, and otherwise joins the first group.
    """
    named = dict(loss.named_parameters(remove_duplicate=False))
    names = {id(p): name for name, p in reversed(named.items())}
    groups = loss.param_groups(lr, aux_lr_ratio)  # type: ignore[arg-type]
    found = [([names[id(p)] for p in x["params"]], x.get("lr", lr)) for x in groups]
    grouped = {name for own, _ in found for name in own}
    others = [name for name in others if name not in grouped]
    found[0][0].extend(name for name in others if not name.startswith("aux."))
    of_aux = [name for name in others if name.startswith("aux.")]
    return [*found, (of_aux, lr * aux_lr_ratio)] if of_aux else found
