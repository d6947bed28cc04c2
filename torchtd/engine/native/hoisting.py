"""Has Inductor allocate a loop's buffers once, ahead of the loop.

Inductor allocates every buffer of a `while_loop` anew in each iteration, which takes longer than
a small model's whole step. If the body changes its state in place, no buffer has to move between
iterations. So the lines that allocate and alias buffers can run first, and those that free them
can go. So can the calls that look up each buffer's address.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from torch._inductor import ir
from torch._inductor.codegen import common, wrapper
from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu


class _HoistingWrapper(CppWrapperCpu):
    """Writes the C++ around the kernels, with allocations moved ahead of the loop.

    It expects a graph of one loop, whose carried value is a dummy.
    """

    lines: list[Any]

    def __init__(self) -> None:
        super().__init__()
        self.ahead: list[Any] = []
        self.lasting: set[str] = set()

    @staticmethod
    def create(*args: Any, **kwargs: Any) -> "_HoistingWrapper":
        return _HoistingWrapper()

    def codegen_subgraph_prefix(self, subgraph: Any, outer_inputs: Any, outer_outputs: Any) -> None:
        first = len(self.lines)
        super().codegen_subgraph_prefix(subgraph, outer_inputs, outer_outputs)
        self.ahead += self.lines[first:]
        self.lasting |= subgraph.graph.graph_inputs.keys()
        del self.lines[first:]

    def codegen_subgraph_suffix(self, subgraph: Any, outer_inputs: Any, outer_outputs: Any) -> None:
        """Note which buffer holds the result, so that the loop reads its condition
        without a copy."""
        self.result = subgraph.graph.graph_outputs[0].get_name()

    def codegen_tensor_item(self, dtype: Any, tensor: str, scalar: str, *_: Any) -> None:
        self.writeline(f"bool {scalar} = *(bool*)({self.result}.data_ptr());")

    def generate_input_output_runtime_checks(self) -> None:
        """Leave the checks out. They are half of the wrapper's code, and run only when
        debugging."""
        self.prefix.writeline("#define __check_inputs_outputs(...)")

    def generate(self, is_inference: bool) -> Any:
        code, kernels = super().generate(is_inference)
        ahead, start, loop = code.value.partition("    while (1) {")
        addresses = {}

        def known(found: re.Match[str]) -> str:
            if found[1] not in self.lasting:
                return found[0]
            addresses[found[1]] = f"    void* const {found[1]}_at = {found[0]};\n"
            return f"{found[1]}_at"

        loop = re.sub(r"(\w+)\.data_ptr\(\)", known, loop)
        return replace(code, value=ahead + "".join(addresses.values()) + start + loop), kernels

    def run_wrapper_ir_passes(self, is_inference: bool) -> None:
        super().run_wrapper_ir_passes(is_inference)
        kinds = [type(line) for line in self.lines]
        loop = kinds.index(wrapper.EnterSubgraphLine) - 1
        inside: list[Any] = []
        for line in self.lines[loop:]:
            (self.ahead if self._lasts(line) else inside).append(line)
        self.lines[loop:] = self.ahead + inside

    def _lasts(self, line: Any) -> bool:
        """Whether the line makes a buffer that can serve all iterations. One that an operator
        allocates for itself cannot, and neither can its aliases."""
        if isinstance(line, wrapper.AllocateLine):
            made = line.node
        elif isinstance(line, wrapper.ReuseLine | wrapper.ReinterpretLine):
            if line.node.get_name() not in self.lasting:
                return False
            made = line.reused_as
        else:
            return False
        self.lasting.add(made.get_name())
        return True

    def make_buffer_free(self, buffer: Any) -> str:
        return "" if buffer.get_name() in self.lasting else super().make_buffer_free(buffer)

    def make_buffer_reuse(self, old: Any, new: Any, delete_old: bool) -> str:
        if old.get_name() not in self.lasting:
            return super().make_buffer_reuse(old, new, delete_old)
        view = ir.ReinterpretView(data=old, layout=new.get_layout())
        self.codegen_deferred_allocation(new.get_name(), view)
        return ""


@contextmanager
def hoisting() -> Iterator[None]:
    common.init_backend_registration()
    with patch.object(common.device_codegens["cpu"], "cpp_wrapper_codegen", _HoistingWrapper):
        yield
