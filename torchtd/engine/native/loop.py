"""The compiled loop of a block of runs on the CPU."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchtd.engine.failures import CannotCompile
from torchtd.engine.native import toolchain
from torchtd.engine.native.library import Library
from torchtd.engine.native.tracing import describe, trace
from torchtd.engine.program import BlockStep

log = logging.getLogger(__name__)


class CompiledLoop:
    """Steps a block shaped like `flat`, in place, once its code is loaded.

    Hyperparameters, seeds, the number of steps and the problem's tables are all inputs, so the
    code is reused when only they change.
    """

    concurrent = False

    def __init__(self, step: BlockStep, flat: list[Tensor]) -> None:
        toolchain.require_cpu_support()
        self.step = step
        self.graph, self.constants = trace(step, flat)
        self.example = self._inputs(flat, 1)
        self.key: object = describe(step, self.graph, flat, self.constants)

    def __call__(self, flat: list[Tensor], count: int) -> list[Tensor]:
        self.run(self._inputs(flat, count))
        return flat

    @property
    def calling_back(self) -> Callable[..., None] | None:
        return self._calling_back if isinstance(self.run, Library) else None

    def build(self, folder: Path) -> None:
        if not toolchain.compiler():
            raise CannotCompile("no C++ compiler was found")
        log.info("Compiling; later commands will reuse the result.")
        from torchtd.engine.native import inductor

        inductor.build(self.step, self.graph, self.example, folder)

    def load(self, folder: Path) -> None:
        self.concurrent = not (folder / "loop.pt2").exists()
        if self.concurrent:
            self.run: Any = Library(folder / "loop.so")
        else:
            loader = torch._C._aoti.AOTIModelPackageLoader
            self.run = loader(str(folder / "loop.pt2"), "model", False, 1, -1).run

    def _calling_back(self, flat: list[Tensor], count: int, before: Callable[[], bool]) -> None:
        """Take `count` steps in one call of the native loop, which calls `before` ahead of each.

        This saves entering the loop for each step, which costs as much as several steps of a small
        network.
        """
        self.run(self._inputs(flat, count), before)

    def _inputs(self, flat: list[Tensor], count: int) -> list[Tensor]:
        return [torch.tensor(count), *flat, *self.constants]
