"""Lets an optimizer's step take tensors where torch wants numbers, so that it can be batched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from torchtd.functional import Scalar


@contextmanager
def tensor_scalars(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Within the block, let the optimizer's step sizes and counts be tensors.

    Operations that need a Python number, such as `item()` or `add_(x, alpha=lr)`, are replaced by
    equivalents that work on tensors.
    """
    radam = vars(import_module("torch.optim.radam"))
    devices = radam["_get_capturable_supported_devices"]
    if isinstance(optimizer, torch.optim.RAdam):
        # RAdam branches on the value of its step count. Its `capturable` form has no such branch,
        # but torch allows that form only on GPUs, so the list of devices is widened here.
        for group in optimizer.param_groups:
            group["capturable"] = True
        radam["_get_capturable_supported_devices"] = lambda: ["cpu", "cuda", "meta"]
    try:
        with _Rewriting():
            yield
    finally:
        radam["_get_capturable_supported_devices"] = devices


class _Rewriting(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REWRITES.get(func, func)(*args, **kwargs or {})


def _scaled(scalar: Scalar | None, x: Tensor, onto: Tensor) -> Tensor:
    """`scalar` × `x`, in the precision that adding it to `onto` would have."""
    if scalar is None:
        return x
    x = x.to(torch.result_type(x, onto)) if isinstance(x, Tensor) else onto.new_tensor(x)
    return (scalar.to(x.dtype) if isinstance(scalar, Tensor) else scalar) * x


def _divided(x: Tensor, divisor: Any, **options: Any) -> Tensor:
    """`x / divisor`. Division is slow, so float32 is multiplied by a scalar divisor's inverse."""
    shared = isinstance(divisor, Tensor) and x.dim() > divisor.dim() == 0
    if shared and x.dtype == torch.float32 and not options:
        return x * (1 / divisor).to(x.dtype)
    return x.div(divisor, **options)


def _maximum(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return a.maximum(b) if out is None else out.copy_(a.maximum(b))


_REWRITES: dict[Any, Callable[..., Tensor]] = {
    Tensor.item: lambda x: x.double() if x.is_floating_point() else x,
    Tensor.div: _divided,
    Tensor.__truediv__: _divided,
    Tensor.add: lambda x, y, alpha=None: x + _scaled(alpha, y, x),
    Tensor.add_: lambda x, y, alpha=None: x.add_(_scaled(alpha, y, x)),
    Tensor.sub: lambda x, y, alpha=None: x - _scaled(alpha, y, x),
    Tensor.sub_: lambda x, y, alpha=None: x.sub_(_scaled(alpha, y, x)),
    Tensor.addcmul: lambda x, a, b, value=None: x + _scaled(value, a, x) * b,
    Tensor.addcmul_: lambda x, a, b, value=None: x.add_(_scaled(value, a, x) * b),
    Tensor.addcdiv_: lambda x, a, b, value=None: x.add_(_scaled(value, a, x) / b),
    Tensor.lerp_: lambda x, end, weight: x.add_(weight * (end - x)),
    torch.maximum: _maximum,
}
