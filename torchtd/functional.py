"""Small tensor and module operations that torch lacks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

type Scalar = float | Tensor
"""A hyperparameter. The engine passes tensors, so that each run can have its own value."""


def times(x: Tensor, *factors: Tensor | None) -> Tensor:
    """The product of `x` and the factors, where an absent one counts as 1."""
    for factor in factors:
        if factor is not None:
            x = x * factor
    return x


def per_row(factor: Tensor, x: Tensor) -> Tensor:
    """`x` of shape `[B, ...]` with each row scaled by its entry in `factor`."""
    return factor.reshape(-1, *[1] * (x.dim() - 1)) * x


def require_range(name: str, value: Scalar, low: float, high: float = float("inf")) -> None:
    """Raise if a number lies outside `[low, high]`.

    Tensors are not checked, because their values cannot be read while a step is being traced for
    compilation.
    """
    if not isinstance(value, Tensor) and not low <= value <= high:
        raise ValueError(f"{name} must lie in [{low}, {high}], but is {value}")


def trainable(module: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    """The parameters of `module` that require gradient, by name, with `prefix` before each name."""
    return {name: p for name, p in module.named_parameters(prefix) if p.requires_grad}


class _Scope(nn.Module):
    """Lets `functional_call`, which only calls `forward`, run any function that uses `module`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


def call_with[Result](
    module: nn.Module, tensors: dict[str, Tensor], function: Callable[..., Result], *args: Any
) -> Result:
    """Call `function(*args)` while `module` holds `tensors` in place of its own.

    A tensor that several layers share is replaced in all of them.
    """
    # Shared tensors are found here, visiting each layer once. With torch's `tie_weights`, a layer
    # that is registered under two names would be swapped twice, and never get its own tensors back.
    held = {
        name: tensor
        for prefix, layer in module.named_modules()
        for members in (layer.named_parameters, layer.named_buffers)
        for name, tensor in members(prefix, recurse=False, remove_duplicate=False)
    }
    replacing = {
        id(held[name] if name in held else attrgetter(name)(module)): tensor
        for name, tensor in tensors.items()
    }
    scoped = {
        f"module.{name}": tensors.get(name, replacing[id(own)])
        for name, own in held.items()
        if id(own) in replacing
    }
    return torch.func.functional_call(_Scope(module), scoped, (function, *args), tie_weights=False)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, which turns off dropout, for the length of the block."""
    training = [layer for layer in module.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


def widened(x: Tensor) -> Tensor:
    """`x`, in float32 if it is in half precision."""
    return x.float() if x.dtype in (torch.bfloat16, torch.float16) else x


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Make `dtype` torch's default for the length of the block."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def as_buffers(module: nn.Module) -> None:
    """Make a buffer of each plain tensor attribute, so that it can be swapped and saved."""
    for layer in module.modules():
        for name in [name for name, x in vars(layer).items() if isinstance(x, Tensor)]:
            layer.register_buffer(name, vars(layer).pop(name), persistent=False)
