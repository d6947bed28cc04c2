"""Any `torch.optim` optimizer as a pure function, with step sizes that may be tensors.

Each step builds a new optimizer on copies of the weights, loads the previous step's state into it,
and calls its own `step`. Which entries make up that state is found once, by watching the optimizer
take a few steps in an ordinary training loop. The wrapped optimizer is called `stock` below.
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
"""The keywords that are passed to an optimizer's `step`, if it accepts them."""

_WATCHED_STEPS, _WATCHED_LR = 3, 0.01
_IDLE_LR = 0.02
"""The step size of the zero-gradient step that makes an initial state.

It differs from `_WATCHED_LR`, so that an initial state that depends on the step size is noticed.
"""


@dataclass(frozen=True)
class Step:
    """The inputs of one optimizer step, other than the optimizer's state.

    Attributes:
        weights: the weights before the step, by name.
        gradients: each weight's gradient, under the same name.
        sizes: a step size for each parameter group.
        td_error: δ, `[B]`.
        traces: z for each weight of the values, `[B, *shape]`.
    """

    weights: Tree
    gradients: Tree
    sizes: Sequence[Scalar]
    td_error: Tensor | None = None
    traces: Tree = field(default_factory=dict)


class PureOptimizer:
    """A `torch.optim` optimizer as a function from weights and state to their next values.

    Args:
        make: builds the optimizer to wrap.
        groups: the names of the weights in each parameter group.
        example: weights by name, of which only the shapes are read.

    Attributes:
        extras: which of `EXTRAS` the optimizer's `step` takes.
        sparse: whether each weight stays put while its gradient is zero, and moves independently of
            the other weights.
        kept: the optimizer's entries that are carried from step to step, by place.
        counters: the step counts of torch's own optimizers, by place. One count serves them all.
        changes_gradients: whether the optimizer alters the gradients, and so must get copies.
        reads_groups: whether it takes its step size from its parameter groups at each step.
        begins_apart: whether its first step must be taken by a new optimizer, because starting from
            `initial_state` would give a different result.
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
        """The state to start from, which is the optimizer's after one step with zero gradients.

        That state has the right shapes, and for most optimizers the first real step from it comes
        out right. For the others, see `begins_apart`.
        """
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
        """Take one step from `state`, or as a new optimizer if that is None.

        Returns the optimizer's next state, with the new weights under `weights`.
        """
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
        """Build the optimizer on `weights`, with one step size for each group.

        Constructors validate their step size, which fails on a tensor that holds one for each run.
        So the constructor gets 1.0, and the real sizes are then written into the groups. An
        optimizer that ignores its groups' step sizes gets the first real one instead.
        """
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
        """A made-up `Step` for probing the optimizer, with δ = 1 and z = −gradient."""
        one = next(iter(weights.values())).new_ones(1)
        traces = {name: -x[None] for name, x in gradients.items()}
        return Step(weights, gradients, [lr] * len(self.groups), one, traces)

    def _watch(self, make: Make, weights: Tree) -> None:
        """Find the optimizer's state by running it for a few steps in an ordinary loop.

        Then pick the `reads_groups` and `begins_apart` with which `step` reproduces that loop, and
        raise if none do.
        """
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
    """The name under which our state holds the optimizer's entries of this key.

    `count` and `weights` are names that we use ourselves, so those keys get a prefix.
    """
    return f"its {key}" if key in ("count", "weights") else str(key)


def _is_sparse(stock: torch.optim.Optimizer) -> bool:
    """Whether the optimizer is sparse, in the sense of `PureOptimizer.sparse`.

    An optimizer's class declares this with the attribute `sparse`. Torch's own have no such
    attribute, so SGD and Adagrad are recognised here.
    """
    if type(stock) in (torch.optim.SGD, torch.optim.Adagrad):
        return not (stock.defaults.get("momentum") or stock.defaults["weight_decay"])
    return bool(vars(type(stock)).get("sparse"))
