"""A stock `torch.optim` optimizer as a pure function, with a step size that may be a tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchtd.functional import Scalar
from torchtd.trees import Tree, choose

OPTIMIZERS: dict[str, type[torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
}


class _TensorScalars(torch.overrides.TorchFunctionMode):
    """Keeps step sizes and counts as tensors, where the optimizers would read them as numbers."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rewrite = _REWRITES.get(func, func)
        return rewrite(*args, **kwargs or {})


def _nothing() -> None:
    pass


def _like(scalar: Scalar, x: Tensor) -> Scalar:
    return scalar.to(x.dtype) if isinstance(scalar, Tensor) else scalar


_REWRITES: dict[Any, Callable[..., Tensor]] = {
    Tensor.item: lambda x: x,
    Tensor.add_: lambda x, y, alpha=None: x.add_(y if alpha is None else _like(alpha, x) * y),
    Tensor.addcmul_: lambda x, a, b, value=1: x.add_(value * a * b),
    Tensor.addcdiv_: lambda x, a, b, value=1: x.add_(_like(value, x) * a / b),
    Tensor.addcmul: lambda x, a, b, value=1: x + value * a * b,
    Tensor.lerp_: lambda x, end, weight: x.add_(weight * (end - x)),
    torch.maximum: lambda a, b, out: out.copy_(a.maximum(b)),
}


class Optimizer:
    """Runs the stock optimizer's own `step` on copies of the weights and of its state."""

    def __init__(self, name: str, **options: Any) -> None:
        probe = torch.zeros((), dtype=torch.float64)
        self.stock = OPTIMIZERS[name]([probe], lr=1.0, foreach=False, **options)  # type: ignore[call-arg]
        # Adam and RMSprop ask at each step whether a GPU is capturing a graph, which starts CUDA.
        vars(self.stock)["_accelerator_graph_capture_health_check"] = _nothing
        self.options = dict(self.stock.param_groups[0])
        # A step with no gradient shows what the optimizer keeps, and the value it starts from.
        probe.grad = torch.zeros_like(probe)
        self.stock.step()
        kept = self.stock.state[probe]
        self.moments = {key: float(value) for key, value in kept.items() if key != "step"}
        self.counts = "step" in kept
        self.damped = bool(self.moments and options.get("dampening"))
        self.moves_only_with_gradient = name in ("sgd", "adagrad") and not (
            options.get("momentum") or options.get("weight_decay")
        )

    def initial_state(self, weights: dict[str, Tensor]) -> Tree:
        state: Tree = {
            key: {name: torch.full_like(w, start) for name, w in weights.items()}
            for key, start in self.moments.items()
        }
        if self.counts or self.damped:
            state["count"] = next(iter(weights.values())).new_zeros((), dtype=torch.float64)
        return state

    def step(
        self, weights: Tree, gradients: Tree, state: Tree, lr: dict[str, Scalar]
    ) -> tuple[Tree, Tree]:
        """The next weights and state. `lr` has a step size for each weight."""
        new = self._step(weights, gradients, state, lr, list(self.moments))
        if self.damped:  # SGD's first step starts its momentum undamped.
            new = choose(state["count"] == 0, self._step(weights, gradients, state, lr, []), new)
        count = {"count": state["count"] + 1} if "count" in state else {}
        return new.pop("weights"), new | count

    def _step(
        self, weights: Tree, gradients: Tree, state: Tree, lr: dict[str, Scalar], known: list[str]
    ) -> Tree:
        stock, moved = self.stock, {name: w.clone() for name, w in weights.items()}
        stock.param_groups = [self.options | {"params": [moved[k]], "lr": lr[k]} for k in moved]
        stock.state.clear()
        for name, w in moved.items():
            w.grad = gradients[name]
            stock.state[w].update({key: state[key][name].clone() for key in known})
            if self.counts:
                stock.state[w]["step"] = state["count"].clone()
        with _TensorScalars():
            stock.step()
        kept = {key: {k: stock.state[w][key] for k, w in moved.items()} for key in self.moments}
        stock.state.clear()
        for w in moved.values():
            w.grad = None
        return kept | {"weights": moved}
