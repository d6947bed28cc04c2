"""One run's step, and the same step for a block of runs.

A run's state is a tree of dictionaries, whose *leaves* are tensors. A *block* is a group of runs
that step together, with each leaf stacked over the runs. A *table* is a large leaf of which a step
changes only a few rows, in place, by returning a `Write`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from torchtd.engine.stage import Scenes, shaken_inputs
from torchtd.engine.streams import uniforms
from torchtd.trees import Tree, Write, choose, leaves, rebuild, tree_map

type Noise = dict[str, Tensor]


@dataclass(frozen=True)
class Program:
    """What the engine repeats. Its functions are pure, and never branch on a tensor's value.

    Attributes:
        step: `(state, context, noise) -> state` for one run. The engine counts `state["step"]`.
            `context` holds the run's tensors that the step only reads, the `seed` among them.
        draws: how many uniform numbers `noise` holds for each purpose.
        running: `(state, context) -> bool`. A run stands still while this is false.
        checked: whether compiled code checks each index. Users' code needs that.
        on_cpu: builds the same program for the CPU. A loop on a GPU is compared with that one.
        scenes: the situations in which a newly compiled loop is compared with the eager one.
        clock: the leaf of the state that counts this program's steps.
        pause: other work that interrupts this program at regular intervals.
    """

    step: Callable[[Tree, Tree, Noise], Tree]
    draws: dict[str, int]
    running: Callable[[Tree, Tree], Tensor] | None = None
    checked: bool = True
    on_cpu: Callable[[], "Program"] | None = None
    scenes: Scenes = shaken_inputs
    clock: str = "step"
    pause: "Pause | None" = None

    def noise(self, seed: Tensor, step: Tensor) -> Noise:
        return {name: uniforms(seed, step, name, n) for name, n in self.draws.items() if n}

    def advance(self, state: Tree, context: Tree, noise: Noise) -> Tree:
        new = self.step(state, context, noise) | {self.clock: state[self.clock] + 1}
        return choose(self.running(state, context), new, state) if self.running else new


@dataclass(frozen=True)
class Pause:
    """A second program that takes over the state at regular intervals, as for a rollout's updates.

    After `every` steps of the main program, `program` takes `steps` steps. It must have a `clock`
    of its own, have no `draws`, and write to no table. Neither program may have `running`.
    """

    every: int
    program: Program
    steps: int


@dataclass(frozen=True)
class BlockStep:
    """A program's step for a block, as a function of a flat list of tensors.

    The list holds the leaves of the state, and then those of the context.

    Attributes:
        state, context: one run's trees, for their structure.
        axes: the axis of each tensor along which the runs lie.
        tables: the positions of the leaves that are written in place.
    """

    program: Program
    state: Tree
    context: Tree
    axes: list[int]
    tables: list[int]

    @property
    def num_state(self) -> int:
        return len(leaves(self.state))

    def trees(self, flat: Sequence[Tensor]) -> tuple[Tree, Tree]:
        count = self.num_state
        return rebuild(self.state, flat[:count]), rebuild(self.context, flat[count:])

    def one(self, flat: Sequence[Tensor], noise: Noise) -> list[Tensor | Write]:
        """One run's next leaves."""
        return leaves(self.program.advance(*self.trees(flat), noise), like=self.state)

    def __call__(self, flat: Sequence[Tensor], noise: Noise | None = None) -> list[Tensor | Write]:
        """The next leaves of all the runs."""
        if noise is None:
            state, context = self.trees(flat)
            noise = self.program.noise(context["seed"], state[self.program.clock])
        axes: Any = self.axes
        batched = torch.func.vmap(self.one, (axes, 1), axes[: self.num_state])
        return list(batched(list(flat), noise))

    def running(self, flat: Sequence[Tensor]) -> Tensor | None:
        """Whether any run has yet to stop, or None if the program's runs never stop."""
        running = self.program.running
        if running is None:
            return None
        each: Tensor = torch.func.vmap(lambda run: running(*self.trees(run)), (self.axes,))(
            list(flat)
        )
        return each.any()


def over_runs(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function of one run to trees of many: as a batch, or failing that one by one."""
    try:
        return torch.func.vmap(function)(*trees)
    except RuntimeError:
        runs = range(len(leaves(dict(enumerate(trees)))[0]))
        each = [function(*(tree_map(itemgetter(run), tree) for tree in trees)) for run in runs]
        return tree_map(lambda *parts: torch.stack(parts), *each)


def commit(old: Tensor, new: Tensor | Write) -> Tensor:
    """The next value of a block's leaf. A table has the runs on its first axis, and changes in
    place."""
    if not isinstance(new, Write):
        return new
    runs = torch.arange(len(old), device=old.device)[:, None]
    return old.index_put_((runs, new.rows), new.values)


def overwrite(flat: Sequence[Tensor], new: Sequence[Any]) -> None:
    """Copy a block's next leaves into its present ones.

    The entry of `new` for a table is a pair of rows and values, as in `Write`.
    """
    # Clone first, since a new leaf may be one of the old ones that is about to be overwritten.
    changes = [
        (old, Write(*(x.clone() for x in leaf)) if isinstance(leaf, tuple) else leaf.clone())
        for old, leaf in zip(flat, new, strict=False)
        if leaf is not old
    ]
    for old, leaf in changes:
        commit(old, leaf) if isinstance(leaf, Write) else old.copy_(leaf)
