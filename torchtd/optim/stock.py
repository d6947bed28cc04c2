"""Any `torch.optim` optimizer as a pure function, with step sizes that may be tensors.

Each step builds the optimizer on copies of the weights, gives it back what it remembered, and
calls its own `step`. What it remembers is found by watching it take a few steps in a plain loop.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from torchtd.attributes import as_tensor, assignments, in_form_of, number
from torchtd.errors import InputError
from torchtd.functional import Scalar
from torchtd.optim import contents
from torchtd.optim.contents import Place
from torchtd.optim.tensor_scalars import tensor_scalars
from torchtd.trees import Tree, choose

type Make = Callable[[list[dict[str, Any]], Scalar], torch.optim.Optimizer]
"""From parameter groups and the step size to a new optimizer."""

EXTRAS = ("td_error", "traces")
"""The keywords of `step` that an optimizer is given, if it has them."""

_WATCHED_STEPS, _WATCHED_LR = 3, 0.01
_IDLE_LR = 0.02
"""That of the step which shapes a first state. Being another, it shows if a state depends on it."""


@dataclass(frozen=True)
class Step:
    """What one step is taken with, besides the optimizer's memory.

    Attributes:
        sizes: a step size for each group.
        td_error: δ, `[B]`.
        traces: z for each weight of the values, `[B, *shape]`.
    """

    weights: Tree
    gradients: Tree
    sizes: Sequence[Scalar]
    td_error: Tensor | None = None
    traces: Tree = field(default_factory=dict)


class PureOptimizer:
    """Args:
        groups: the names of the weights in each parameter group.
        example: weights by name, of which only the shapes are read.

    Attributes:
        extras: which of `EXTRAS` it needs.
        sparse: whether a weight stays put while its gradient is zero, and moves by itself alone.
    """

    def __init__(self, make: Make, groups: list[list[str]], example: Tree) -> None:
        self.groups, self.reads_groups = groups, True
        small = {name: [min(n, 3) for n in w.shape] for name, w in example.items()}
        weights = {name: torch.ones(shape, dtype=torch.float64) for name, shape in small.items()}
        stock = self._built(make, weights, [_WATCHED_LR] * len(groups))
        parameters = inspect.signature(stock.step).parameters
        self.extras = [name for name in EXTRAS if name in parameters]
        self.sparse = _is_sparse(stock)
        with torch.random.fork_rng([]):
            self._watch(make, weights)

    def initial_state(self, make: Make, weights: Tree) -> Tree:
        """What it remembers after a step with no gradient. That has the right shapes, and for
        most optimizers it is also a state from which the first step comes out right."""
        like = next(iter(weights.values()))
        state: Tree = {}
        if self.kept:
            zeros = {
                name: torch.zeros(w.shape, dtype=w.dtype, device=w.device)
                for name, w in weights.items()
            }
            state = self._step(make, self._step_of(zeros, zeros, _IDLE_LR), None)
            del state["weights"]
        if self.counters or self.begins_apart:
            state["count"] = like.new_zeros((), dtype=torch.float64)
        return state

    def step(self, make: Make, step: Step, state: Tree) -> tuple[Tree, Tree]:
        """The next weights and state."""
        count = number(state["count"]) if self.begins_apart else 1
        if isinstance(count, Tensor):
            new = choose(count == 0, self._step(make, step, None), self._step(make, step, state))
        else:
            new = self._step(make, step, state if count else None)
        return new.pop("weights"), new | ({"count": state["count"] + 1} if "count" in state else {})

    def _step(self, make: Make, step: Step, state: Tree | None) -> Tree:
        """With no `state`, the step of a new optimizer."""
        moved = {name: w.clone() for name, w in step.weights.items()}
        stock = self._built(make, moved, step.sizes)
        holders, like = contents.holders(stock, moved), next(iter(moved.values()))
        if state is not None:
            for (key, label), entry in (self.kept | self.counters).items():
                names = contents.labels(label, entry)
                saved = (
                    [state[_branch(key)][x] for x in names]
                    if (key, label) in self.kept
                    else [state["count"]]
                )
                parts, structure = pytree.tree_flatten(entry)
                holders[label][key] = structure.unflatten([*map(in_form_of, parts, saved)])
        before = contents.entries(stock, moved)
        with tensor_scalars(stock):
            self._take(stock, moved, step)
        new: Tree = {"weights": moved}
        for (key, label), entry in contents.entries(stock, moved).items():
            if (key, label) in self.kept:
                known = contents.labels(label, self.kept[key, label])
                parts = [as_tensor(x).to(like.device) for x in pytree.tree_leaves(entry)]
                for name, x in zip(known, parts, strict=True):
                    new.setdefault(_branch(key), {})[name] = (
                        x.to(state[_branch(key)][name].dtype) if state else x
                    )
            elif (key, label) not in self.counters and entry is not before.get((key, label)):
                raise InputError(
                    "The optimizer changes its own lr, which each step sets anew. Keep a factor "
                    "under another name, or use optim.decay_steps."
                    if key == "lr"
                    else f"The optimizer must make or assign its {key!r} in its first step."
                )
        for w in moved.values():
            w.grad = None
        return new

    def _built(self, make: Make, weights: Tree, sizes: Sequence[Scalar]) -> torch.optim.Optimizer:
        """Constructors check their step size, which they cannot do to a batch of them. So they
        get a stand-in, and the groups get the real ones, unless the optimizer ignores those."""
        groups = [{"params": [weights[name] for name in names]} for names in self.groups]
        stock = make(groups, 1.0 if self.reads_groups else number(sizes[0]))
        for group, size in zip(stock.param_groups, sizes, strict=True):
            group["lr"] = size
        # Adam and its kin ask at each step whether a GPU is capturing a graph, which starts CUDA.
        vars(stock)["_accelerator_graph_capture_health_check"] = lambda: None
        return stock

    def _take(self, stock: torch.optim.Optimizer, weights: Tree, step: Step) -> None:
        for name, w in weights.items():
            w.grad = (
                step.gradients[name].clone() if self.changes_gradients else step.gradients[name]
            )
        traces = {weights[name]: z for name, z in step.traces.items()}
        extras: dict[str, Any] = {"td_error": step.td_error, "traces": traces}
        stock.step(**{name: extras[name] for name in self.extras})

    def _step_of(self, weights: Tree, gradients: Tree, lr: float = _WATCHED_LR) -> Step:
        one = next(iter(weights.values())).new_ones(1)
        traces = {name: -x[None] for name, x in gradients.items()}
        return Step(weights, gradients, [lr] * len(self.groups), one, traces)

    def _watch(self, make: Make, weights: Tree) -> None:
        """Learn what it remembers, and make sure that our steps are those of a plain loop."""
        steps = [
            self._step_of(weights, {name: torch.randn_like(w) for name, w in weights.items()})
            for _ in range(_WATCHED_STEPS)
        ]
        self.changes_gradients, self.reads_groups = True, False
        plain = {name: w.clone() for name, w in weights.items()}
        stock = self._built(make, plain, steps[0].sizes)
        seen, start = [contents.frozen(contents.entries(stock, plain))], torch.get_rng_state()
        for step in steps:
            self._take(stock, plain, step)
            seen.append(contents.frozen(contents.entries(stock, plain)))
        self.changes_gradients = any(
            not w.grad.equal(steps[-1].gradients[k]) for k, w in plain.items()
        )

        self.kept: dict[Place, Any] = {}
        self.counters: dict[Place, Any] = {}
        assigned = {*assignments(type(stock))} - {"lr"}
        for (key, label), entry in contents.entries(stock, plain).items():
            first, *later = (each.get((key, label)) for each in seen)
            if key == "step" and stock.step.__module__.startswith("torch."):
                self.counters[key, label] = entry  # One count serves all the weights.
            elif key != "lr" and (
                label in weights
                or key in assigned
                or any(isinstance(x, Tensor) for x in pytree.tree_leaves(entry))
                or not all(contents.alike(first, x) for x in later)
            ):
                self.kept[key, label] = entry

        def agrees() -> bool:
            torch.set_rng_state(start)
            with torch.random.fork_rng([]):
                ours, state = weights, self.initial_state(make, weights)
            for step in steps:
                ours, state = self.step(make, self._step_of(ours, step.gradients), state)
            moves = ([1e3 * (x[name] - w) for name, w in weights.items()] for x in (ours, plain))
            return contents.alike(*moves) and all(
                contents.alike(
                    [state[_branch(key)][name] for name in contents.labels(label, entry)],
                    seen[-1][key, label],
                )
                for (key, label), entry in self.kept.items()
            )

        for reads_groups, begins_apart in (
            (True, False),
            (True, True),
            (False, False),
            (False, True),
        ):
            self.reads_groups, self.begins_apart = reads_groups, begins_apart
            if agrees():
                return
        raise InputError(
            "it remembers something that is neither a tensor nor a number, so a checkpoint would "
            "lose it. Keep it in self.state"
        )


def _branch(key: str) -> str:
    """Where the state holds the optimizer's entries of this key. Two names there are ours."""
    return f"its {key}" if key in ("count", "weights") else str(key)


def _is_sparse(stock: torch.optim.Optimizer) -> bool:
    """An optimizer says so with the attribute `sparse`. Torch's own cannot, so they are known."""
    if type(stock) in (torch.optim.SGD, torch.optim.Adagrad):
        return not (stock.defaults.get("momentum") or stock.defaults["weight_decay"])
    return bool(vars(type(stock)).get("sparse"))
