"""Steers Inductor's choices of what to store, how to lay it out, and which axis to vectorise.

Inductor's own choices are made for large tensors. Here most axes are too short to fill a register,
so a small model is vectorised across the runs, with one run in each *lane* of a register. Any such
choice gives the same numbers, up to rounding.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._inductor import dependencies, ir
from torch._inductor.codegen.cpp import TilingSelect
from torch._inductor.virtualized import V

from torchtd.engine.native.rewriting import FEW, SHORT

_LARGE, _CHEAP = 2**15, 30
_usual_tiling = TilingSelect._select_tiling_indices
_usual_loops = ir.ComputedBuffer.simplify_and_reorder
_usual_order, _usual_view = ir.ComputedBuffer.get_fill_order, ir.View.create


@contextmanager
def steering(lanes: int | None) -> Iterator[None]:
    """Override Inductor's choices for the length of the `with` block.

    `lanes` is the number of runs, if the code is to be vectorised across them. Any axis of that
    length is then assumed to be the runs', and is laid out innermost.
    """
    overrides: list[tuple[type, str, Any]] = [
        (ir.StorageBox, "should_realize_on_reuse", _worth_storing),
        (TilingSelect, "_select_tiling_indices", lambda *args: _tiling(lanes, *args)),
    ]
    if lanes:
        overrides += [
            (ir.ComputedBuffer, "get_fill_order", lambda buffer: _fill_order(lanes, buffer)),
            (ir.View, "create", staticmethod(_view)),
        ]
    else:
        overrides.append((ir.ComputedBuffer, "simplify_and_reorder", _loops))
    with ExitStack() as stack:
        for override in overrides:
            stack.enter_context(patch.object(*override))
        yield


def _worth_storing(box: Any, users: int, **_: Any) -> bool:
    """Whether to store a value that is used several times, so that it is computed once.

    A boolean mask is slow to store, unless it is very short.
    """
    computed = isinstance(box.data, ir.Pointwise | ir.Reduction)
    if computed and box.get_numel() >= _LARGE and isinstance(box.data, ir.Pointwise):
        return box.data.inner_fn_opcount().num_ops > _CHEAP  # Memory is slower than arithmetic.
    quick = box.get_dtype() != torch.bool or box.get_numel() < FEW
    return computed and users > 1 and box.num_reads() > 0 and quick


def _tiling(lanes: int | None, select: Any, bodies: Any, sizes: Any, width: int) -> list[int]:
    """The axes of a loop to vectorise. An empty list makes it a scalar loop."""
    kept, summed = max(sizes, key=lambda pair: len(pair[1]))
    if lanes:
        uses: Any = (
            dependencies.extract_read_writes(f, *s) for f, s in zip(bodies, sizes, strict=True)
        )
        if any(access.is_indirect() for use in uses for access in use.reads_and_writes()):
            return []  # Each run reads its own rows of a table.
        if lanes in kept:
            return [kept.index(lanes)]
    axes, lengths = _usual_tiling(select, bodies, sizes, width), (*kept, *summed)
    if summed:
        axes = axes[-1:]  # Transposing a matrix costs more than multiplying by it.
    return [] if not lengths or any(lengths[axis] < width for axis in axes) else list(axes)


def _loops(buffer: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep a separate loop for each axis of a matrix, where Inductor would merge them into one.

    A merged loop could not fuse with the loops of an outer product, so the matrix's update would
    pass through memory several times.
    """
    size = buffer.get_size()
    if not isinstance(buffer.data, ir.Pointwise) or not size or size[-1] % SHORT:
        return _usual_loops(buffer, *args, **kwargs)

    def unmerged(_: Any, sizes: Any, __: Any) -> Any:
        return sizes, list, list

    with patch.object(V.graph.sizevars, "_simplify_loops", unmerged):
        return _usual_loops(buffer, *args, **kwargs)


def _fill_order(lanes: int, buffer: Any) -> list[int]:
    size = buffer.get_size()
    order = _usual_order(buffer) or reversed(range(len(size)))
    return sorted(order, key=lambda axis: size[axis] != lanes)


def _view(x: Any, size: Any) -> Any:
    """Make a view of `x` after fixing its layout, which a reshape would otherwise fix as
    contiguous."""
    if ir.is_storage_and_layout(x):
        ir.as_storage_and_layout(x)
    return _usual_view(x, size)
