"""Recasts a traced step in the operations that Inductor compiles best."""

from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor.inductor_prims import force_stride_order
from torch.fx.experimental.proxy_tensor import make_fx

aten = torch.ops.aten


SHORT = 32
"""Sums and products this short are unrolled, so that they vectorise over the runs."""
FEW = 8
"""Among this many entries, choosing by comparison is faster than indexing."""


def simplify(module: fx.GraphModule, inputs: list[Tensor], in_lanes: bool) -> fx.GraphModule:
    """The same function, without mutation or repeated work.

    `in_lanes` says that the code will be vectorised across the runs, with one run in each lane of a
    vector register.
    """

    def product(a: Tensor, b: Tensor) -> Any:
        """Short products fuse with their neighbours, which beats a call to BLAS."""
        (rows, inner), columns = a.shape[-2:], b.shape[-1]
        # A long sum down the columns of a matrix would skip through memory.
        strided = b.stride(-2) != 1 if rows == 1 else a.stride(-1) != 1
        long = strided and min(inner, rows * columns) > SHORT
        if in_lanes or (1 in (rows, inner, columns) and not long):
            return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
        return NotImplemented

    rewrites: dict[Any, Any] = {
        aten.bmm.default: product,
        aten.mm.default: product,
        aten.cumprod.default: _cumprod,
        aten.gather.default: _gather,
        aten.scatter_add.default: _scatter_add,
    }
    if in_lanes:
        rewrites |= {aten.stack.default: _stack, aten.cat.default: _cat}
    module = make_fx(torch.func.functionalize(module), rewrites, tracing_mode="fake")(*inputs)
    module.graph.eliminate_dead_code()
    graph = module.graph
    _share(graph)
    for node in graph.nodes:  # Later rewrites may lay a tensor out so that it has no such view.
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
    if in_lanes:
        _isolate_lookups(graph)
    return fx.GraphModule(module, graph)


def _share(graph: fx.Graph) -> None:
    """Compute each value once.

    Two views count as the same if they show the same numbers in the same shape, however they were
    reached. A copy with the same layout as its source is replaced by the source.
    """
    known: dict[object, fx.Node] = {}
    bases: dict[fx.Node, fx.Node] = {}
    for node in list(graph.nodes):
        x, source = node.meta.get("val"), next(iter(node.all_input_nodes), None)
        old: Any = source and source.meta.get("val")
        if node.target is aten.sub.Tensor and node.args == (source, source) and not node.kwargs:
            # x − x.detach() is written only for its gradient. The graph has that already, so what
            # is left is zero.
            node.target, node.args = aten.full.default, (list(old.shape), 0)
            node.kwargs, source = {"dtype": old.dtype, "device": old.device}, None
        key: object = node.target, repr(node.args), repr(node.kwargs)
        if source and isinstance(x, Tensor) and isinstance(old, Tensor):
            if node.target is aten.clone.default and _layout(x) == _layout(old):
                known[key] = source
            elif x.untyped_storage() is old.untyped_storage():
                bases[node] = bases.get(source, source)
                key = bases[node], _layout(x)
        if node.op == "call_function" and known.setdefault(key, node) is not node:
            node.replace_all_uses_with(known[key])
        elif isinstance(x, Tensor):
            known[node, _layout(x)] = node
    graph.eliminate_dead_code()


def _layout(x: Any) -> object:
    strides = tuple(stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1)
    return x.dtype, x.shape, strides, x.storage_offset()


def stored(x: Tensor) -> Tensor:
    """Make Inductor store `x` in a buffer before its use, with its first axis innermost."""
    return force_stride_order(x, x.movedim(0, -1).contiguous().movedim(-1, 0).stride())


def store_patches(module: fx.GraphModule) -> fx.GraphModule:
    """Make Inductor store each copy of overlapping windows in the windows' own shape.

    A convolution's patches are such windows. If the copy were made in the flat shape that a product
    reads it in, each entry's index would cost several divisions.
    """
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=aten.clone.default):
        x = node.all_input_nodes[0].meta.get("val")
        if (
            x is not None
            and 0 not in x.stride()
            and x.numel() * x.element_size() > x.untyped_storage().nbytes()
        ):
            users = list(node.users)
            with graph.inserting_after(node):
                kept = graph.call_function(force_stride_order, (node, node.meta["val"].stride()))
            node.replace_all_uses_with(kept, users.__contains__)
    module.recompile()
    return module


def _isolate_lookups(graph: fx.Graph) -> None:
    """Store the result of each look-up of rows whose indices depend on the inputs.

    A look-up needs scalar code. Storing its result lets the arithmetic that follows be vectorised.
    """
    varying = set(graph.find_nodes(op="placeholder"))
    for node in list(graph.nodes):
        if varying.intersection(node.all_input_nodes):
            varying.add(node)
        if node.target is aten.index.Tensor and varying.intersection(node.args[1]):
            users = list(node.users)
            with graph.inserting_after(node):
                kept = graph.call_function(stored, (node,))
            varying.add(kept)
            node.replace_all_uses_with(kept, users.__contains__)


def _cumprod(x: Tensor, dim: int) -> Any:
    if x.shape[dim] > SHORT:
        return NotImplemented
    position = torch.arange(x.shape[dim], dtype=torch.float32, device=x.device)
    factors = torch.where(position <= position[:, None], x.movedim(dim, -1).unsqueeze(-2), 1)
    return factors.prod(-1).movedim(-1, dim)


def _positions(like: Tensor, dim: int, count: int, dtype: torch.dtype) -> Tensor:
    """0 … count − 1 along the axis `dim` of `like`."""
    positions = torch.arange(count, dtype=dtype, device=like.device)
    return positions.view(-1, *[1] * (like.dim() - 1 - dim % like.dim()))


def _picks_one_of_few(x: Tensor, dim: int, index: Tensor) -> bool:
    return 0 < x.shape[dim] <= FEW and index.shape == x.narrow(dim, 0, 1).shape


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Any:
    if not _picks_one_of_few(x, dim, index):
        return NotImplemented
    picked, *others = x.split(1, dim)
    for i, other in enumerate(others, 1):
        picked = torch.where(index == i, other, picked)
    return picked


def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    if not _picks_one_of_few(x, dim, index) or source.shape != index.shape:
        return NotImplemented
    return torch.where(index == _positions(x, dim, x.shape[dim], index.dtype), x + source, x)


def _stack(parts: list[Tensor], dim: int = 0) -> Any:
    return _cat([part.unsqueeze(dim) for part in parts], dim)


def _cat(parts: list[Tensor], dim: int = 0) -> Any:
    """`torch.cat` as a `where` on positions, which fuses with its neighbours and takes their
    layout."""
    if len(parts) > FEW or any(not part.numel() for part in parts):
        return NotImplemented
    position = torch.arange(sum(part.shape[dim] for part in parts), device=parts[0].device)
    along = _positions(parts[0], dim, len(position), torch.float32)
    whole, start = None, 0
    for part in parts:
        length = part.shape[dim]
        if length > 1:
            part = part.index_select(dim, (position + -start % length) % length)
        whole = part if whole is None else torch.where(along >= start, part, whole)
        start += length
    return whole
