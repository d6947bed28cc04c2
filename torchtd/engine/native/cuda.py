"""The step as fused kernels, captured once as a CUDA graph and then replayed."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchtd.engine.native.rewriting import simplify
from torchtd.engine.native.tracing import trace
from torchtd.engine.program import BlockStep, overwrite

_STEPS_BETWEEN_CHECKS = 64


class CapturedLoop:
    """Steps one block, whose tensors it keeps in place. The host waits for the GPU only to ask
    whether runs that can stop have done so, which a budget in steps never needs."""

    concurrent = False

    def __init__(self, step: BlockStep, flat: list[Tensor]) -> None:
        self.step, self.flat = step, list(flat)
        graph, constants = trace(step, flat)
        pure = simplify(graph, [*flat, *constants], in_lanes=False)

        def advance(*tensors: Tensor) -> None:
            overwrite(tensors, pure(*tensors))

        torch.compiler.reset()  # Or each new graph would count as a recompilation of the last.
        fused = torch.compile(advance, fullgraph=True, dynamic=False)
        with torch.no_grad():
            fused(*(x.clone() for x in flat), *constants)  # Nothing may compile during a capture.
            self.replay = capture(lambda: fused(*self.flat, *constants))
        self.constants = constants  # The captured kernels read this memory.

    def __call__(self, flat: list[Tensor], count: int) -> list[Tensor]:
        for own, leaf in zip(self.flat, flat, strict=True):
            if leaf is not own:
                own.copy_(leaf)
        for i in range(count):
            can_stop = self.step.program.running and i % _STEPS_BETWEEN_CHECKS == 0
            if can_stop and not self.step.running(self.flat):
                break
            self.replay()
        return list(self.flat)


def capture(work: Callable[[], None]) -> Callable[[], None]:
    """A function that launches all the kernels of `work` at once. Capturing runs none."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay
