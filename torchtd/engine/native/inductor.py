"""Compiles a loop around a traced step with AOTInductor."""

import logging
import operator
import shutil
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch._higher_order_ops.while_loop import while_loop_op
from torch._inductor import config, scheduler
from torch._inductor.codecache import AotCodeCompiler, CacheBase
from torch._inductor.cpp_builder import CppBuilder
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.exc import CppCompileError
from torch._inductor.graph import GraphLowering
from torch._inductor.package import package_aoti
from torch._inductor.runtime.cache_dir_utils import (
    cache_dir,
    default_cache_dir,
    temporary_cache_dir,
)
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from torchtd.engine.failures import CannotCompile
from torchtd.engine.native import toolchain
from torchtd.engine.native.hoisting import hoisting
from torchtd.engine.native.mending import as_function, mended
from torchtd.engine.native.products import Products
from torchtd.engine.native.rewriting import SHORT, simplify, store_patches, stored
from torchtd.engine.native.steering import steering
from torchtd.engine.program import BlockStep, overwrite

aten = torch.ops.aten


def build(step: BlockStep, graph: fx.GraphModule, inputs: list[Tensor], folder: Path) -> None:
    """Compile the loop, and leave its files in `folder`.

    `inputs` are examples of its arguments: the number of steps, and then the inputs of `graph`.
    """
    lanes = len(step.trees(inputs[1:])[1]["seed"]) if -1 in step.axes else None
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    fakes: list[Tensor] = [mode.from_tensor(x) for x in inputs]
    with (
        toolchain.scratch_folder() as scratch,
        nullcontext() if toolchain.is_plain(cache_dir()) else temporary_cache_dir(scratch),
        config.patch(_options(scratch, bool(lanes), step.program.checked)),
        warnings.catch_warnings(action="ignore"),
        _without_cuda(),
        torch.no_grad(),
        _compiling_side_by_side(),
        hoisting(),
        steering(lanes),
    ):
        loop = _loop(step, store_patches(simplify(graph, fakes[1:], bool(lanes))), fakes)
        try:
            is_function, files = _compile(loop, fakes, mode)
        except CppCompileError as error:
            cause = toolchain.first_error(error.output)
            raise CannotCompile(f"the C++ compiler failed ({cause})") from error
        if not is_function:  # It has an operator with no C entry point, so it needs torch's loader.
            package_aoti(str(folder / "loop.pt2"), files)
        else:
            shutil.copy(next(file for file in files if file.endswith(".so")), folder / "loop.so")
        for file in files:
            if file.endswith(".cpp"):
                shutil.copy(file, folder / ".".join(file.split(".")[-2:]))


@contextmanager
def _without_cuda() -> Iterator[None]:
    """Keep Inductor away from CUDA while it compiles for the CPU.

    It would start CUDA to name its cache after the GPU and to see if Triton supports it, and would
    warn if CUDA's runtime is missing.
    """
    with (
        patch.object(CacheBase, "get_system", staticmethod(lambda: {"hash": "cpu"})),
        patch.object(scheduler, "has_triton", lambda: False),
        patch.object(logging.getLogger("torch.utils.cpp_extension"), "disabled", True),
    ):
        yield


@contextmanager
def _compiling_side_by_side() -> Iterator[None]:
    """Compile the wrapper and the kernels at the same time, and wait for both before linking.

    Inductor would compile one after the other.
    """
    usual, started = CppBuilder.build, list[Future[None]]()

    def build(builder: CppBuilder) -> None:
        if builder.get_target_file_path().endswith(("wrapper.o", "kernel.o")):
            started.append(pool.submit(usual, builder))
            return
        if builder.get_target_file_path().endswith(".so"):
            for each in started:
                each.result()
        usual(builder)

    with ThreadPoolExecutor(2) as pool, patch.object(CppBuilder, "build", build):
        yield


def _loop(step: BlockStep, graph: fx.GraphModule, inputs: list[Tensor]) -> fx.GraphModule:
    """A graph that repeats the step in a `while_loop`, and changes its inputs in place.

    A `while_loop` must carry some value between iterations, so it gets a dummy.
    """
    products = Products()

    def condition(dummy: Tensor, count: Tensor, *flat: Tensor) -> tuple[Tensor]:
        running = step.running(flat[: len(step.axes)])
        return (count > 0 if running is None else (count > 0) & running,)

    def body(dummy: Tensor, count: Tensor, *flat: Tensor) -> tuple[Tensor]:
        products.note_inputs(flat)
        new = list(graph(*flat))
        for i in step.tables if -1 in step.axes else ():  # The scalar loop should only copy.
            new[i] = new[i][0], stored(new[i][1])
        overwrite(flat, new)
        count.copy_(count - 1)
        return (dummy + 1,)

    table = select_decomp_table() | dict.fromkeys((aten.mm.default, aten.bmm.default), products)
    dummy, loop, parts = inputs[0].clone(), fx.Graph(), {}
    placeholders = [loop.placeholder(f"input_{i}") for i in range(len(inputs))]
    carried = loop.call_function(aten.clone.default, (placeholders[0],))
    for part in (condition, body):
        parts[part.__name__] = make_fx(part, table, "fake")(dummy, *inputs)
    repeat = loop.call_function(
        while_loop_op, (*map(loop.get_attr, parts), (carried,), (*placeholders,))
    )
    result = loop.call_function(operator.getitem, (repeat, 0))
    loop.output((result,))
    values = (*inputs, dummy, (dummy,), dummy)
    for node, value in zip((*placeholders, carried, repeat, result), values, strict=True):
        node.meta["val"] = value
    return fx.GraphModule(parts, loop)


def _compile(loop: fx.GraphModule, inputs: list[Tensor], mode: FakeTensorMode) -> Any:
    """Compile the graph. Returns whether the code is a plain C function, and its files.

    This calls Inductor's stages directly, as torch's usual entry point would trace the step four
    more times.
    """
    with (
        V.set_fake_mode(mode),
        V.set_aot_compilation(True),
        V.set_extern_kernel_nodes([]),
        DebugContext(),
    ):
        lowered = GraphLowering(
            loop, inputs, mode.shape_env, cpp_wrapper=True, aot_mode=True, is_inference=True
        )
        with V.set_graph_handler(lowered):
            lowered.run(*inputs)
            wrapper, kernels = lowered.codegen_with_cpp_wrapper()
            others = V.extern_kernel_nodes and lowered.extern_node_serializer(V.extern_kernel_nodes)
            function = as_function(wrapper.value)
            return bool(function), AotCodeCompiler.compile(
                lowered,
                function or wrapper.value,
                mended(kernels.value),
                others or None,
                device_type="cpu",
                additional_files=[],
            )


def _options(scratch: str, in_lanes: bool, checked: bool) -> dict[str, Any]:
    options: dict[str, Any] = {
        "cpp_wrapper": True,
        "graph_partition": False,
        "aot_inductor.package": True,
        "aot_inductor.output_path": scratch,
        "aot_inductor.precompile_headers": toolchain.is_plain(default_cache_dir()),
        # Less time in the C++ compiler. The wrapper only calls the kernels.
        "aot_inductor.compile_wrapper_opt_level": "Og",
        "aot_inductor.enable_line_tables": False,
        "size_asserts": False,
        "alignment_asserts": False,
        # Faster kernels. Threads inside them would only slow them.
        "cpp.threads": 1,
        "assert_indirect_indexing": checked,
        "realize_opcount_threshold": 100,
        "cpp.enable_tiling_heuristics": False,
        "cpp.enable_floating_point_contract_flag": "fast",
    }
    if flags := toolchain.compiler_flags():
        options["cpp.march"] = " ".join(["native", *flags])
    if in_lanes:
        options["unroll_reductions_threshold"] = SHORT + 1
        options["pick_loop_orders"] = False
    return options
