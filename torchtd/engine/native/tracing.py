"""A block's step as a graph of tensor operations."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from torchtd.engine.program import BlockStep
from torchtd.trees import Write

aten = torch.ops.aten


def trace(step: BlockStep, flat: list[Tensor]) -> tuple[fx.GraphModule, list[Tensor]]:
    """Record the step's operations as a graph. Returns the graph and its constants.

    The constants are the tensors that the step closes over, and the graph takes `(*flat,
    *constants)`. They are packed into one tensor for each dtype, because each input costs time in
    every iteration.
    """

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


def describe(
    step: BlockStep, graph: fx.GraphModule, flat: list[Tensor], constants: list[Tensor]
) -> list[object]:
    """Everything about a program that shapes its compiled loop, for the cache's key.

    `graph` and `constants` are the results of `trace`.
    """
    running = step.program.running and make_fx(lambda *leaves: step.running(leaves))(*flat).code
    shapes = [(x.shape, x.dtype) for x in (*flat, *constants)]
    return [graph.code, running, shapes, step.axes, step.program.checked]
