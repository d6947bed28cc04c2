"""The step as fused kernels, captured once as a CUDA graph and then replayed."""

import operator
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor

from torchtd.engine.native.rewriting import simplify
from torchtd.engine.native.tracing import describe, trace
from torchtd.engine.program import BlockStep, overwrite

_STEPS_BETWEEN_CHECKS = 64


class CapturedLoop:
    """Steps one block on a GPU, and keeps its tensors in place.

    Python waits for the GPU only to ask whether all the runs have stopped. Under a budget in steps
    no run stops early, so it never waits.
    """

    concurrent, calling_back = False, None

    def __init__(self, step: BlockStep, flat: list[Tensor]) -> None:
        self.step, self.flat = step, list(flat)
        self.graph, self.constants = trace(step, flat)
        self.key: object = _gpu_toolchain(), describe(step, self.graph, flat, self.constants)

    def build(self, folder: Path) -> None:
        """Do nothing. Torch caches these kernels itself, so our cache holds only the check's
        verdict."""

    def load(self, folder: Path) -> None:
        pure = simplify(self.graph, [*self.flat, *self.constants], in_lanes=False)

        def advance(*tensors: Tensor) -> None:
            overwrite(tensors, pure(*tensors))

        torch.compiler.reset()  # Or each new graph would count as a recompilation of the last.
        fused = torch.compile(advance, fullgraph=True, dynamic=False)
        # Left alone, cuDNN would round a convolution's inputs to 10 bits, unlike the CPU.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            # Nothing may compile during a capture.
            fused(*(x.clone() for x in self.flat), *self.constants)
            self.replay = capture(lambda: fused(*self.flat, *self.constants))

    def __call__(self, flat: list[Tensor], count: int) -> list[Tensor]:
        if any(map(operator.is_not, flat, self.flat)):  # Some leaves have been replaced.
            for own, leaf in zip(self.flat, flat, strict=True):
                own.copy_(leaf)
            flat = list(self.flat)
        for i in range(count):
            can_stop = self.step.program.running and i % _STEPS_BETWEEN_CHECKS == 0
            if can_stop and not self.step.running(self.flat):
                break
            self.replay()
        return flat


def _gpu_toolchain() -> list[str]:
    """What the kernels depend on besides torch: the card, and Triton, which compiles them."""
    if not torch.cuda.is_available():
        return []
    return [torch.cuda.get_device_name(), import_module("triton").__version__]


def capture(work: Callable[[], None]) -> Callable[[], None]:
    """A function that launches all the kernels of `work` at once. Capturing runs none."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):  # No other graph shares it.
        work()
    return graph.replay
