"""The compiled loop of a block of runs, and the cache that it is kept in."""

import hashlib
import logging
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from torchtd.engine.native.library import Library
from torchtd.engine.native.tracing import trace, trace_running
from torchtd.engine.program import BlockStep

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("TORCHTD_CACHE") or Path(home, "torchtd"))


class CompiledLoop:
    """Steps a block shaped like `flat`, in place. Hyperparameters, seeds, the number of steps and
    the problem's tables are all inputs, so the code is reused when only they change."""

    def __init__(self, step: BlockStep, flat: list[Tensor], copies: int) -> None:
        graph, self.constants = trace(step, flat)
        inputs = self._inputs(flat, 1)
        running = step.program.running and trace_running(step, flat)
        folder = cache_folder() / _fingerprint([graph, running], inputs, step)
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Jobs that need the same code wait for the first to compile it.
        with FileLock(folder.with_suffix(".lock")):
            with suppress(OSError, RuntimeError):  # The code is not cached, or is damaged.
                self._load(folder, copies)
                return
            from torchtd.engine.native import inductor

            inductor.compiler()
            log.info("Compiling; later commands will reuse the result.")
            inductor.build(step, graph, inputs, folder)
            self._load(folder, copies)

    def __call__(self, flat: list[Tensor], count: int) -> list[Tensor]:
        self.run(self._inputs(flat, count))
        return flat

    def _inputs(self, flat: list[Tensor], count: int) -> list[Tensor]:
        return [torch.tensor(count), *flat, *self.constants]

    def _load(self, folder: Path, copies: int) -> None:
        self.concurrent = not (folder / "loop.pt2").exists()
        if self.concurrent:
            self.run: Any = Library(folder / "loop.so", copies)
        else:
            loader = torch._C._aoti.AOTIModelPackageLoader
            self.run = loader(str(folder / "loop.pt2"), "model", False, 1, -1).run


def _fingerprint(graphs: list[Any], inputs: list[Tensor], step: BlockStep) -> str:
    """Everything that the machine code depends on."""
    hardware: list[object] = [platform.machine(), torch.backends.cpu.get_cpu_capability()]
    with suppress(OSError):
        about = Path("/proc/cpuinfo").read_text().splitlines()
        hardware += sorted({line for line in about if line.startswith(("flags", "Features"))})
    code = [graph and graph.code for graph in graphs]
    shapes = [(x.shape, x.dtype) for x in inputs]
    here = Path(__file__).parent
    sources = [file.read_bytes() for file in (*sorted(here.glob("*.py")), here / "../program.py")]
    key = repr(
        (code, shapes, step.axes, step.program.checked, hardware, torch.__version__, sources)
    )
    return hashlib.sha256(key.encode()).hexdigest()[:32]
