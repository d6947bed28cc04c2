"""A batch of runs, held in blocks that fit the processor's cache and shared among its cores."""

import logging
import math
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, Protocol

import torch
from torch import Tensor

from torchtd.blame import explained
from torchtd.engine.checking import find_mismatch
from torchtd.engine.eager import EagerLoop
from torchtd.engine.failures import CannotCompile, is_out_of_memory, naming_lack_of_memory
from torchtd.engine.native.cache import Code, load_checked
from torchtd.engine.program import BlockStep, Program
from torchtd.errors import InputError
from torchtd.trees import Tree, Write, leaves, rebuild, size_in_bytes, tree_map

log = logging.getLogger(__name__)

_BLOCK_BYTES = 2**18
_TABLE_BYTES = 2**26
_SMALL_RUN_BYTES = 2**10
_QUICK_RUN_BYTES = 1_000_000
_LANES = 16


class Loop(Protocol):
    """Takes a number of steps of a block. It is `concurrent` if several threads can run
    it at once."""

    concurrent: bool

    @property
    def calling_back(self) -> Callable[[list[Tensor], int, Callable[[], bool]], None] | None:
        """The loop with a function to call ahead of each step, if it has such a form."""

    def __call__(self, flat: list[Tensor], count: int) -> list[Tensor]: ...


class NativeLoop(Loop, Code, Protocol):
    """A loop that runs once its code is loaded, and changes its block in place."""


type Feeder = Callable[[range, Callable[..., Tensor]], Callable[[], bool]]
"""Makes the function that *feeds* a block: it writes the next step's inputs into the runs.

A feeder takes the positions of the block's runs, and a function from a path to that leaf of those
runs. The function that it returns is called before a step, and says whether any of the runs wants
to take it.
"""


@dataclass(frozen=True)
class Engine:
    """How runs are executed. Results depend on it only through rounding.

    Attributes:
        compiled: whether to try the native loop.
        workers: the most threads to use.
        block: the runs per call of the loop. If left out, it follows from the runs' size.
        planned: the number of runs to choose the block for, if these are only some of them.
        required: whether it is an error if the native loop cannot be used. If it is not, the
            runs log the cause and take the eager loop. If it is, code that once failed its
            check is compiled and checked again.
    """

    compiled: bool = False
    workers: int = 1
    block: int | None = None
    planned: int | None = None
    required: bool = False


class Runs:
    """Runs of one program. `state` and `context` are trees with the runs along the first axis.

    Attributes:
        engine: the engine in use, after any fallback. On a CPU, passing it again reproduces these
            runs bit for bit.
        tables: the positions of the state's leaves that are written in place.
    """

    _blocks: list[list[Tensor]]
    _loops: list[Loop]
    """The program's loop, and then that of its pause if it has one."""
    _pool: ThreadPoolExecutor
    _bytes_per_run = 0

    @naming_lack_of_memory()
    def __init__(self, program: Program, state: Tree, context: Tree, engine: Engine) -> None:
        trees = {"state": state, "context": context}
        self.count, flat = len(context["seed"]), leaves(trees)
        self._positions = rebuild(trees, range(len(flat)))
        self.tables = tables = find_tables(program, **tree_map(lambda x: x[0], trees))
        try:
            if engine.compiled:
                self._compile(program, flat, tables, engine)
                return
        except Exception as error:  # Any failure leaves the eager loop, which gives the same runs.
            log.debug("Compiling failed", exc_info=True)
            cause = f"compiling failed ({explained(error)})"
            if isinstance(error, CannotCompile):
                cause = str(error)
            if engine.required:
                raise InputError(f"engine=compiled, but {cause}. Use engine=eager.") from error
            log.warning("Training eagerly, as %s.", cause)
        self.engine, self._blocks = Engine(False, 1, self.count), []  # Frees any earlier blocks.
        self._arrange(program, flat, tables, runs_last=False)
        self._loops = [EagerLoop(step, batched=self._can_batch(step)) for step in self._steps]

    @naming_lack_of_memory()
    def advance(self, steps: int) -> None:
        if self.engine.workers > 1 and all(loop.concurrent for loop in self._loops):
            self._blocks = list(self._pool.map(lambda b: self._through(b, steps), self._blocks))
        else:
            self._blocks = [self._through(block, steps) for block in self._blocks]

    def advance_fed(self, steps: int, feeder: Feeder) -> None:
        """Take steps that each need something from Python first, such as an environment's reply."""
        size = self.engine.block or self.count
        blocks = [
            (range(first, min(first + size, self.count)), partial(self._view, i))
            for i, first in enumerate(range(0, self.count, size))
        ]
        # Feeding stays on this thread, so runs that are worth several threads go step by step.
        serial = self.engine.workers == 1 or self._bytes_per_run <= _QUICK_RUN_BYTES
        calling_back, pause = self._loops[0].calling_back, self._step.program.pause
        if serial and calling_back and not pause:
            for flat, block in zip(self._blocks, blocks, strict=True):
                calling_back(flat, steps, feeder(*block))
            return
        feeds = [feeder(*block) for block in blocks]
        for _ in range(steps):
            wanted = [feed() for feed in feeds]
            if not any(wanted):
                return
            before = list(self._blocks)
            self.advance(1)
            if any(map(operator.is_not, before, self._blocks)):  # They were not changed in place.
                feeds = [feeder(*block) for block in blocks]

    def close(self) -> None:
        """End the threads."""
        if pool := vars(self).get("_pool"):
            pool.shutdown()

    def read(self, *path: str) -> Any:
        """The branch of the state at `path`. It may share memory with the runs: do not keep it."""

        def gather(i: int) -> Tensor:
            parts = [block[i].movedim(self._step.axes[i], 0) for block in self._blocks]
            return (torch.cat(parts) if len(parts) > 1 else parts[0])[: self.count]

        return tree_map(gather, self._branch("state", *path))

    def reader(self, runs: list[int]) -> Callable[..., Any]:
        """A function from a path to a copy of that branch, for these runs only.

        The path begins with `state` or `context`.
        """
        size, device = self.engine.block or self.count, self._blocks[0][0].device
        places = {
            block: torch.tensor([run % size for run in own], device=device)
            for block, own in groupby(runs, lambda run: run // size)
        }

        def gather(i: int) -> Tensor:
            axis = self._step.axes[i]
            parts = [self._blocks[b][i].movedim(axis, 0)[at] for b, at in places.items()]
            return torch.cat(parts) if len(parts) > 1 else parts[0]

        return lambda *path: tree_map(gather, self._branch(*path))

    def has(self, *path: str) -> bool:
        try:
            self._branch(*path)
        except KeyError:
            return False
        return True

    def snapshot(self) -> list[Tree]:
        """The whole state without a copy, as one tree for each block, with the runs on the first
        axis."""
        axes = self._step.axes
        return [
            tree_map(lambda i, b=block: b[i].movedim(axes[i], 0), self._positions["state"])
            for block in self._blocks
        ]

    def restore(self, parts: list[Tree]) -> None:
        """Take up a `snapshot`, whatever engine made it."""

        def fill(i: int, *saved: Tensor) -> None:
            whole = (torch.cat(saved) if len(saved) > 1 else saved[0])[: self.count]
            for block, part in zip(self._blocks, self._padded(whole), strict=True):
                block[i].movedim(self._step.axes[i], 0).copy_(part)

        tree_map(fill, self._positions["state"], *parts)

    def write(self, values: Any, *path: str) -> None:
        """Replace the branch at `path`, which begins with `state` or `context`."""

        def scatter(i: int, leaf: Tensor) -> None:
            for block, part in zip(self._blocks, self._split(i, leaf), strict=True):
                block[i] = part

        tree_map(scatter, self._branch(*path), values)

    def _view(self, block: int, *path: str) -> Tensor:
        """A leaf of one block's runs, without a copy and without any padding."""
        i, size = self._branch(*path), self.engine.block or self.count
        return self._blocks[block][i].movedim(self._step.axes[i], 0)[: self.count - block * size]

    def _through(self, block: list[Tensor], steps: int) -> list[Tensor]:
        """A block after these steps, and after any pauses that fall due."""
        loop, pause = self._loops[0], self._step.program.pause
        if pause:
            due = pause.every - int(block[self._positions["state"]["step"]][0]) % pause.every
            while steps >= due:
                block = self._loops[1](loop(block, due), pause.steps)
                steps, due = steps - due, pause.every
        return loop(block, steps) if steps else block

    def _branch(self, *path: str) -> Any:
        branch = self._positions
        for key in path:
            branch = branch[key]
        return branch

    def _compile(
        self, program: Program, flat: list[Tensor], tables: list[int], engine: Engine
    ) -> None:
        make = self._native_loop(program, flat, tables, engine)
        first, self._loops = self._blocks[0], []

        def check(step: BlockStep, loop: Loop) -> str | None:
            """The check borrows the first block, since a copy may not fit in memory."""
            initial = [self._padded(leaf)[0] for leaf in flat]
            pause = program.pause if self._loops else None
            lead = partial(self._loops[0], first, pause.every) if pause else None
            return find_mismatch(step, partial(loop, first), first, initial, lead)

        for step in self._steps:
            loop = make(step, first)
            load_checked(loop, partial(check, step, loop), retry=engine.required)
            self._loops.append(loop)

    def _native_loop(
        self, program: Program, flat: list[Tensor], tables: list[int], engine: Engine
    ) -> Callable[[BlockStep, list[Tensor]], NativeLoop]:
        """Arrange the runs in blocks that suit their device, and say how to make their loop."""
        if flat[0].is_cuda:
            from torchtd.engine.native.cuda import CapturedLoop

            self.engine = replace(engine, workers=1, block=self.count)
            self._arrange(program, flat, tables, runs_last=False)
            return CapturedLoop
        from torchtd.engine.native.loop import CompiledLoop

        size = size_in_bytes(dict(enumerate(x[0] for i, x in enumerate(flat) if i not in tables)))
        self._bytes_per_run = size
        in_tables = size_in_bytes({i: flat[i][0] for i in tables})
        runs = engine.planned or self.count
        block = engine.block or _block_size(
            runs, size, in_tables, engine.workers, bool(program.running)
        )
        workers = min(engine.workers, math.ceil(self.count / block))
        self.engine = replace(engine, workers=workers, block=block)
        self._arrange(
            program, flat, tables, runs_last=size <= _SMALL_RUN_BYTES and block % _LANES == 0
        )
        self._pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
        return CompiledLoop

    def _arrange(
        self, program: Program, flat: list[Tensor], tables: list[int], runs_last: bool
    ) -> None:
        axes = [-1 if runs_last and i not in tables else 0 for i in range(len(flat))]
        self._step = BlockStep(program, **self._positions, axes=axes, tables=tables)
        self._steps = [self._step]
        if program.pause:
            self._steps.append(replace(self._step, program=program.pause.program, tables=[]))
        parts = [self._split(i, leaf) for i, leaf in enumerate(flat)]
        self._blocks = [list(block) for block in zip(*parts, strict=True)]

    def _split(self, i: int, leaf: Tensor) -> list[Tensor]:
        """Each block's own copy of a leaf."""
        moved = (part.movedim(0, self._step.axes[i]) for part in self._padded(leaf))
        return [part.clone(memory_format=torch.contiguous_format) for part in moved]

    def _padded(self, leaf: Tensor) -> list[Tensor]:
        """Split a leaf into blocks. A short last block is filled up with copies of the last run."""
        size = self.engine.block or self.count
        parts = list(leaf.split(size))
        if missing := size - len(parts[-1]):
            parts[-1] = torch.cat([parts[-1], leaf[-1:].expand(missing, *leaf.shape[1:])])
        return parts

    def _can_batch(self, step: BlockStep) -> bool:
        try:
            step(self._blocks[0])
        except Exception as error:
            if is_out_of_memory(error):
                raise
            log.warning("Training run by run, as batching failed (%s).", explained(error))
            return False
        return True


@naming_lack_of_memory()
def find_tables(program: Program, state: Tree, context: Tree) -> list[int]:
    """Try one step of one run, and see which leaves it writes in place."""
    try:
        with torch.random.fork_rng([]):
            new = program.advance(state, context, program.noise(context["seed"], state["step"]))
            if program.pause:
                program.pause.program.advance(state, context, {})
    except Exception as error:  # A user's part may raise anything.
        if is_out_of_memory(error):
            raise
        raise InputError(f"A trial step failed: {explained(error)}") from error
    return [i for i, leaf in enumerate(leaves(new, like=state)) if isinstance(leaf, Write)]


def _block_size(runs: int, run_bytes: int, table_bytes: int, workers: int, waits: bool) -> int:
    """How many runs to put in each block.

    Blocks are of equal size, and each worker gets the same number of them as far as possible. Where
    runs are small, the size is rounded up to fill whole vector registers.

    Args:
        run_bytes: the size of one run without its tables.
        table_bytes: the size of one run's tables.
        waits: whether runs can stop, and then wait for the slowest in their block.
    """
    # A large run with tables needs the cache for their rows.
    room = _BLOCK_BYTES // 8 if table_bytes and run_bytes > _SMALL_RUN_BYTES else _BLOCK_BYTES
    largest = max(min(room // run_bytes, _TABLE_BYTES // (table_bytes + 1)), 1)
    if waits or table_bytes:  # Each run waits for the slowest, or keeps rows of its own in cache.
        largest = min(largest, (2 if waits else 4) * _LANES)
    if largest < _LANES // 2:  # Too few to share a register, and one alone stays in the cache.
        return 1
    rounds = math.ceil(runs / (workers * largest))
    size = math.ceil(runs / (workers * rounds))
    if run_bytes > _SMALL_RUN_BYTES or runs == 1 or largest < _LANES:
        return size
    # Rounding to one of a few sizes lets more jobs reuse compiled code. A large block gets an odd
    # multiple of _LANES, so that its rows do not compete for the same sets of the processor's
    # cache.
    unit = _LANES * 2 ** max(math.floor(math.log2(size / _LANES)) - 1, 0)
    return unit * math.ceil(size / unit) + _LANES * (size > 256)
