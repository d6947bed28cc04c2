"""Checks a newly compiled loop against the eager loop on the CPU.

The program sets up *scenes*, which are situations worth checking, such as the end of an episode. In
each, both loops take one step from the same state, which shows all that the scene's own step
computes. Then both take two more, again from a common state, which shows that the loop carries its
state from step to step. Over so few steps, rounding errors have no time to grow.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchtd.engine.eager import EagerLoop
from torchtd.engine.program import BlockStep
from torchtd.engine.stage import Stage
from torchtd.trees import paths, size_in_bytes

_WINDOWS = (1, 2)
_MOST_RUNS = 64
_MOST_BYTES = 2**26
_NUDGES = 16
_ROUNDINGS = 8
"""How many times a number may have been rounded, for which it may be off by as many epsilons."""
_RESIDUE = 256
"""Numbers below this many epsilons count as zero. One loop may compute a·b − a·b as exactly zero.
The other may fuse a product with the subtraction, and be left with the rounding error of a·b."""


def find_mismatch(
    step: BlockStep,
    loop: Callable[[int], object],
    block: list[Tensor],
    initial: list[Tensor],
    lead: Callable[[], object] | None = None,
) -> str | None:
    """Where the two loops disagree, as a phrase for a message, or None if they agree.

    A mismatch counts only if there is one again when the scenes are played with other random
    numbers.

    Args:
        loop: takes a number of steps, which change `block` in place.
        initial: the values in `block`, with the runs on the first axis. They are restored after
            the check.
        lead: takes any steps that must come before this loop's, such as collecting a rollout.
    """
    views = [x.movedim(axis, 0) for x, axis in zip(block, step.axes, strict=True)]
    comparison = _Comparison(step, views)

    def play(draw: int) -> str | None:
        stage = Stage(*step.trees(views), loop, torch.Generator().manual_seed(draw))
        stage.context["seed"].copy_(stage.uniform(stage.context["seed"], 0, 2**24))
        try:
            if lead:
                lead()
            for scene in step.program.scenes(stage):
                for steps in _WINDOWS:
                    if fault := comparison.fault(stage, steps):
                        return f"{scene}, {fault}"
            return None
        finally:
            for view, leaf in zip(views, initial, strict=True):
                view.copy_(leaf)

    mismatch = play(0) and play(1)
    if not mismatch and not comparison.saw_numbers:
        raise ArithmeticError("the loop cannot be checked, as every step of the check gave NaN")
    return mismatch


class _Comparison:
    """Compares some runs of a block, evenly spaced from its first to its last.

    Attributes:
        saw_numbers: whether the eager loop has ever left a run without a NaN. A NaN agrees with
            a NaN, which shows nothing.
    """

    def __init__(self, step: BlockStep, views: list[Tensor]) -> None:
        program, total = step.program, len(views[0])
        if views[0].device.type != "cpu" and program.on_cpu:
            program = program.on_cpu()
        self.eager = EagerLoop(replace(step, program=program, axes=[0] * len(views)), batched=True)
        self.views, self.names = views, paths(step.state)
        run_bytes = sum(size_in_bytes(x[0]) for x in views)
        count = max(min(total, _MOST_RUNS, _MOST_BYTES // run_bytes), 1)
        self.runs = torch.linspace(0, total - 1, count, dtype=torch.float64).round().long()
        # A sum in float64 of terms in float32 is only as good as its terms.
        floats = [x.dtype for x in views if x.is_floating_point()]
        self.epsilon = max((torch.finfo(dtype).eps for dtype in floats), default=0.0)
        self.saw_numbers = False

    def fault(self, stage: Stage, steps: int) -> str | None:
        """Step both loops from where the runs are, and say what differs, if anything does."""
        start = self._sample()
        expected, error = self._step_both(start, stage, steps)
        broken = torch.stack([_rows(x).isnan().any(1) for x in expected]).any(0)
        self.saw_numbers |= not broken.all()
        # An error is judged against the change that the steps make, since an update may be far
        # smaller than the weights that it is added to.
        allowed = self.epsilon**0.5 * self._distance(start, expected).nan_to_num(posinf=0)
        wrong = error > allowed
        # Where two actions nearly tie, rounding chooses between them, and the results may be far
        # apart. Such an error shows itself when the start is nudged by as much as rounding would:
        # the error goes away, or the eager loop's own result moves about as far.
        for _ in range(_NUDGES):
            if not wrong.any():
                return None
            nudged = [self._nudged(x, stage) for x in start]
            moved, new_error = self._step_both(nudged, stage, steps)
            wrong &= torch.minimum(error, new_error) > allowed + 4 * self._distance(moved, expected)
        if not wrong.any():
            return None
        leaf, run = wrong.nonzero()[0].tolist()
        return f"{self.names[leaf]} is off by {error[leaf, run]:.2g}"

    def _sample(self) -> list[Tensor]:
        return [x[self.runs].cpu().contiguous() for x in self.views]

    def _step_both(
        self, start: list[Tensor], stage: Stage, steps: int
    ) -> tuple[list[Tensor], Tensor]:
        """The eager loop's state after steps from `start`, and the other's distance from it."""
        for view, leaf in zip(self.views, start, strict=True):
            view[self.runs] = leaf.to(view.device)
        stage.advance(steps)
        expected = self.eager([x.clone() for x in start], steps)[: len(self.names)]
        return expected, self._distance(self._sample(), expected)

    def _nudged(self, x: Tensor, stage: Stage) -> Tensor:
        """`x` as other rounding might have left it. Whole numbers may be indices, and stay."""
        if not x.is_floating_point():
            return x
        size = _ROUNDINGS * self.epsilon
        return torch.where(x == x.round(), x, x + x * stage.uniform(x, -size, size)).to(x.dtype)

    def _distance(self, flat: list[Tensor], expected: list[Tensor]) -> Tensor:
        """For each leaf and run, the largest difference between entries, less what rounding
        explains.

        The result is `[leaves, runs]`.
        """
        distances = []
        for x, y in zip(map(_rows, flat), map(_rows, expected), strict=False):
            epsilon = self.epsilon if y.is_floating_point() else 0
            differing = (x != y).any(0)  # In a large table, these are few.
            x, y = x[:, differing].double(), y[:, differing].double()
            gap = ((x - y).abs() - _ROUNDINGS * epsilon * y.abs()).nan_to_num(torch.inf, torch.inf)
            both_zero = torch.maximum(x.abs(), y.abs()) < _RESIDUE * epsilon
            gap = gap.masked_fill((x == y) | both_zero | (x.isnan() & y.isnan()), 0)
            distances.append(torch.nn.functional.pad(gap, (0, 1)).amax(1))
        return torch.stack(distances)


def _rows(leaf: Tensor) -> Tensor:
    """A leaf flattened to `[runs, entries]`."""
    return leaf.unsqueeze(-1).flatten(1)
