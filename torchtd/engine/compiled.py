"""The loop in native code: trace the step, compile it with AOTInductor, and cache the result.

Every private name that torchtd takes from torch is in this file. If a new torch breaks one,
runs fall back to the eager loop.
"""

import ctypes
import hashlib
import logging
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from torchtd.engine.program import BlockStep, commit
from torchtd.trees import Write

log = logging.getLogger(__name__)
aten = torch.ops.aten

SHORT_SUM = 32
"""Sums and matrix products this short are unrolled, so that they vectorise over the runs."""


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("TORCHTD_CACHE") or Path(home, "torchtd"))


class CompiledLoop:
    """Steps a block shaped like `flat`. Hyperparameters, seeds, the number of steps and the
    problem's tables are all inputs, so the code is reused when only they change."""

    def __init__(self, step: BlockStep, flat: list[Tensor], copies: int) -> None:
        self.step = step
        self.carried = [i for i in range(step.num_state) if i not in step.tables]
        self.device = flat[0].device
        graph, self.constants = trace(step, flat)
        inputs = self._inputs(flat, 1)
        running = step.program.running and trace_running(step, flat)
        folder = cache_folder() / _fingerprint([graph, running], inputs, step.axes)
        with suppress(OSError, RuntimeError):  # The code is not cached, or is damaged.
            self.run, self.concurrent = _load(folder, self.device, copies)
            return
        _compiler()
        log.info("Compiling; later commands will reuse the result.")
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            _build(self._loop(graph, flat, inputs), inputs, folder, -1 in step.axes)
        self.run, self.concurrent = _load(folder, self.device, copies)

    def __call__(self, flat: list[Tensor], count: int) -> list[Tensor]:
        flat = list(flat)
        for i, leaf in zip(self.carried, self.run(self._inputs(flat, count)), strict=True):
            flat[i] = leaf
        return flat

    def _inputs(self, flat: list[Tensor], count: int) -> list[Tensor]:
        return [torch.tensor(count, device=self.device), *flat, *self.constants]

    def _loop(self, graph: fx.GraphModule, flat: list[Tensor], inputs: list[Tensor]) -> Any:
        from torch._higher_order_ops.while_loop import while_loop_op

        step = self.step
        graph = _simplify(graph, inputs[1:], step, flat)
        order = self.carried + [i for i in range(len(inputs) - 1) if i not in self.carried]

        def restore(args: Sequence[Tensor]) -> list[Tensor]:
            return [args[order.index(i)] for i in range(len(order))]

        def condition(count: Tensor, *args: Tensor) -> Tensor:
            running = step.running(restore(args)[: len(flat)])
            return count > 0 if running is None else (count > 0) & running

        def body(count: Tensor, *args: Tensor) -> tuple[Tensor, ...]:
            old = restore(args)
            new = graph(*old)
            # Two leaves that share a buffer crash the loop, and Inductor removes plain copies.
            # It cannot see that this condition always holds.
            carried = [
                torch.where(count > 0, new[i], old[i]).clone(memory_format=torch.contiguous_format)
                for i in self.carried
            ]
            for i in step.tables:
                commit(old[i], Write(*new[i]))
            return count - 1, *carried

        def loop(count: Tensor, *leaves: Tensor) -> Any:
            args, split = (count, *(leaves[i] for i in order)), 1 + len(self.carried)
            written = ",".join(str(1 + order.index(i)) for i in step.tables)
            options = {"mutated_arg_indices": written} if written else {}
            repeat: Any = while_loop_op
            return repeat(*parts, args[:split], args[split:], **options)[1:]

        example = (inputs[0], *(inputs[1 + i] for i in order))
        parts = [make_fx(part, tracing_mode="fake")(*example) for part in (condition, body)]
        return make_fx(loop, tracing_mode="fake")(*inputs)


def trace_running(step: BlockStep, flat: list[Tensor]) -> fx.GraphModule:
    return make_fx(lambda *leaves: step.running(leaves))(*flat)


def trace(step: BlockStep, flat: list[Tensor]) -> tuple[fx.GraphModule, list[Tensor]]:
    """The step as a graph of `(*flat, *constants)`, and the constants: the tensors that the
    step closes over, packed by dtype because each input costs time in every iteration."""

    def leaves(*inputs: Tensor) -> list[Any]:
        return [tuple(x) if isinstance(x, Write) else x for x in step(inputs)]

    module = make_fx(leaves)(*flat)
    graph = module.graph
    last_input = graph.find_nodes(op="placeholder")[-1]
    packs: dict[torch.dtype, tuple[fx.Node, list[Tensor]]] = {}
    views: dict[str, fx.Node] = {}
    for node in reversed(graph.nodes):
        if "profiler" in str(node.target):
            graph.erase_node(node)
    for node in graph.find_nodes(op="get_attr"):
        if node.target not in views:
            tensor = getattr(module, node.target).detach()
            if tensor.dtype not in packs:
                with graph.inserting_after(last_input):
                    last_input = graph.placeholder(f"constants_{len(packs)}")
                packs[tensor.dtype] = last_input, []
            pack, parts = packs[tensor.dtype]
            start = sum(map(len, parts))
            parts.append(tensor.flatten().to(flat[0].device))
            with graph.inserting_before(node):
                part = graph.call_function(aten.narrow.default, (pack, 0, start, tensor.numel()))
                views[node.target] = graph.call_function(aten.view.default, (part, tensor.shape))
        node.replace_all_uses_with(views[node.target])
        graph.erase_node(node)
    module.recompile()
    return module, [torch.cat(parts) for _, parts in packs.values()]


def _simplify(
    module: fx.GraphModule, inputs: list[Tensor], step: BlockStep, flat: list[Tensor]
) -> Any:
    """Remove mutation and repeated work, and keep the runs innermost if the state has them so."""
    from torch._functorch.compile_utils import fx_graph_cse
    from torch._inductor.inductor_prims import force_stride_order

    runs_last = -1 in step.axes

    def product(a: Tensor, b: Tensor) -> Any:
        """Short products fuse with their neighbours, which beats a call to BLAS."""
        if not runs_last and a.shape[-1] > 1 and 1 not in (a.shape[-2], b.shape[-1]):
            return NotImplemented
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)

    rewrites: dict[Any, Any] = {aten.bmm.default: product, aten.mm.default: product}
    pure = torch.func.functionalize(module)
    module = make_fx(pure, rewrites, tracing_mode="fake")(*inputs)
    module.graph.eliminate_dead_code()
    graph = fx_graph_cse(module.graph)
    runs = len(step.trees(flat)[1]["seed"])
    for node in list(graph.nodes) if runs_last else []:
        value = node.meta.get("val")
        computed = node.op == "call_function" and not getattr(node.target, "is_view", True)
        if computed and isinstance(value, Tensor) and _is_wide(value, runs) and _reused(node):
            order = sorted(range(value.dim()), key=lambda axis: value.shape[axis] == runs)
            strides = torch.empty_permuted(value.shape, order, device="meta").stride()
            with graph.inserting_after(node):
                pinned = graph.call_function(force_stride_order, (node, strides))
            node.replace_all_uses_with(pinned, lambda user, pinned=pinned: user is not pinned)
    return fx.GraphModule(module, graph)


def _is_wide(value: Tensor, runs: int) -> bool:
    return runs in value.shape and value.numel() > runs and value.is_floating_point()


def _reused(node: fx.Node) -> bool:
    """Whether the node has several readers, directly or through views."""

    def readers(node: fx.Node) -> int:
        return sum(readers(u) if getattr(u.target, "is_view", False) else 1 for u in node.users)

    return readers(node) > 1


def _fingerprint(graphs: list[Any], inputs: list[Tensor], axes: list[int]) -> str:
    """Everything that the machine code depends on."""
    device = inputs[0].device
    hardware: list[object] = [platform.machine(), torch.backends.cpu.get_cpu_capability()]
    with suppress(OSError):
        about = Path("/proc/cpuinfo").read_text().splitlines()
        hardware += sorted({line for line in about if line.startswith(("flags", "Features"))})
    if device.type == "cuda":
        hardware.append(torch.cuda.get_device_name(device))
    code = [graph and graph.code for graph in graphs]
    shapes = [(x.shape, x.dtype) for x in inputs]
    here = [Path(__file__).with_name(name).read_text() for name in ("compiled.py", "program.py")]
    key = repr((code, shapes, axes, device.type, hardware, torch.__version__, here))
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _build(loop: fx.GraphModule, inputs: list[Tensor], folder: Path, runs_last: bool) -> None:
    from torch._inductor import aot_compile
    from torch._inductor.package import package_aoti

    options: dict[str, Any] = {
        "aot_inductor.package": True,
        "cpp.threads": 1,
        # Compute a shared value once, and not again inside each loop that reads it.
        "realize_reads_threshold": 0,
    }
    if flags := _compiler_flags():
        options["cpp.march"] = " ".join(["native", *flags])
    if runs_last:
        options["unroll_reductions_threshold"] = SHORT_SUM + 1
        options["cpp.enable_tiling_heuristics"] = False
    files: Any = aot_compile(loop, tuple(inputs), options=options)
    folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        # Operators without a C entry point are listed in a JSON file, and need torch's loader.
        if inputs[0].is_cuda or any(file.endswith("wrapper.json") for file in files):
            package_aoti(str(draft / "loop.pt2"), files)
        else:
            shutil.copy(next(file for file in files if file.endswith(".so")), draft / "loop.so")
            for file in files:
                if file.endswith(".cpp"):
                    shutil.copy(file, draft / ".".join(file.split(".")[-2:]))
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # Another command may have just stored the same code.
            draft.rename(folder)


def _compiler_flags() -> list[str]:
    """Those that this compiler takes, of: integers that wrap, as the random streams need, and
    whole-register copies, without which each load of a vector of integers stalls."""
    wanted = ("-fwrapv", "-mmove-max=256", "-mstore-max=256")
    command = [_compiler(), "-march=native", "-Werror", "-fsyntax-only", "-x", "c++", os.devnull]
    return [f for f in wanted if not subprocess.run([*command, f], capture_output=True).returncode]


def _compiler() -> str:
    found = shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))
    if not found:
        raise RuntimeError("no C++ compiler was found")
    return found


Run = Callable[[list[Tensor]], list[Tensor]]


def _load(folder: Path, device: torch.device, copies: int) -> tuple[Run, bool]:
    """The compiled function, and whether threads can run it at the same time."""
    if (folder / "loop.pt2").exists():
        index = -1 if device.index is None else device.index
        loader = torch._C._aoti.AOTIModelPackageLoader(
            str(folder / "loop.pt2"), "model", False, 1, index
        )
        return loader.run, False
    return _Library(folder / "loop.so", copies), True


class _Library:
    """Calls AOTInductor's C interface, which unlike torch's loader lets go of the GIL."""

    _address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    _capsule = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )(("PyCapsule_New", ctypes.pythonapi))

    def __init__(self, path: Path, copies: int) -> None:
        self.library = ctypes.CDLL(str(path.resolve()))
        self.container, self.num_outputs = ctypes.c_void_p(), ctypes.c_size_t()
        self._call(
            "CreateWithDevice", ctypes.byref(self.container), ctypes.c_size_t(copies), b"cpu", None
        )
        self._call("GetNumOutputs", self.container, ctypes.byref(self.num_outputs))

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        handles = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(tensors)
        inputs = (ctypes.c_void_p * len(handles))(*[self._address(h, None) for h in handles])
        outputs = (ctypes.c_void_p * self.num_outputs.value)()
        count = ctypes.c_size_t(len(handles))
        # Adam's moments decay into denormal numbers, which are many times slower.
        torch.set_flush_denormal(True)
        try:
            self._call("Run", self.container, inputs, count, outputs, self.num_outputs, None, None)
        finally:
            torch.set_flush_denormal(False)
        capsules = [self._capsule(address, None, None) for address in outputs]
        return torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs(capsules)

    def _call(self, name: str, *args: object) -> None:
        if getattr(self.library, f"AOTInductorModelContainer{name}")(*args):
            raise RuntimeError(f"the compiled loop failed in {name}")
