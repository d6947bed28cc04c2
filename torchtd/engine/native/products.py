"""Has Inductor send a network's matrix products to oneDNN's routine for small matrices.

Left alone it calls MKL through torch's dispatcher. For a small product that takes up to five times
as long. Torch exports oneDNN's routine as `brgemm`. It picks its code for the processor at run
time, and uses plain BLAS where oneDNN has none. It takes float32 matrices with contiguous rows.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.inductor_prims import force_stride_order
from torch._inductor.lowering import register_lowering

from torchtd.engine.native.rewriting import FEW

_LONGEST_ROW = 512
_FREE, _SAVED = 8192, 48
"""How many numbers it is worth copying so that a product can use oneDNN, since MKL needs no copies:
`_FREE`, and one more for every `_SAVED` multiplications."""
_USUAL_CACHE_BYTES = 2**19
_FLOAT32 = 6
"""The number of float32 among torch's scalar types."""


class Products:
    """Rewrites the matrix products of one traced graph.

    `a @ b` can also be computed in a *turned* form, as the transpose of `bᵀ @ aᵀ`. That is the same
    matrix, laid out with its other axis innermost. The turned form is best for a batch times a
    weight, as even a few outputs then vectorise over the batch. Any other product is best left as
    it is. If the preferred form needs too many copies, the other is used, or else BLAS.
    """

    def __init__(self) -> None:
        self.inputs: set[int] = set()
        self.copies: dict[object, tuple[Tensor, Tensor]] = {}

    def note_inputs(self, inputs: Iterable[Tensor]) -> None:
        """Remember the loop's inputs. A right operand that is one of them is taken for a weight."""
        self.inputs = set(map(_storage, inputs))

    def __call__(self, a: Tensor, b: Tensor) -> Any:
        rows, columns = a.shape[-2], b.shape[-1]
        turn = _storage(b) in self.inputs and rows >= FEW
        forms = {False: (a, b), True: (b.mT, a.mT)}
        forms = {
            turned: pair
            for turned, pair in forms.items()
            if a.dtype == torch.float32 and pair[1].shape[-1] <= _LONGEST_ROW
        }
        costs = {
            turned: self._cost(*pair)
            + 1.25 * rows * columns * (turned != turn and (turn in forms or not turn))
            for turned, pair in forms.items()
        }
        if not costs or min(costs.values()) > _FREE + rows * columns * a.shape[-1] / _SAVED:
            if a.shape[:-2] == (1,):  # Inductor would write its own loop for a batch of vectors.
                return (a[0] @ b[0])[None]
            # BLAS is several times faster at a wide result.
            return (b.mT @ a.mT).mT if columns < FEW <= rows else NotImplemented
        turned = min(costs, key=costs.__getitem__)
        result = _brgemm(*map(self._by_rows, forms[turned]))
        if columns > _LONGEST_ROW:
            # A wide result is read several times along its rows, so it pays to turn it back once.
            return force_stride_order(result.mT, result.mT.contiguous().stride())
        return result.mT if turned else result

    def _cost(self, left: Tensor, right: Tensor) -> int:
        """Roughly the overhead of this form of the product, in units of copying one number.

        It counts the operands that must be copied, and rows that are too short to fill a register.
        """
        (rows, inner), columns = left.shape[-2:], right.shape[-1]
        copied = [x for x in (left, right) if not _has_rows(x) and _place(x) not in self.copies]
        return sum(x.shape[-2] * x.shape[-1] for x in copied) + rows * inner * (columns < FEW)

    def _by_rows(self, x: Tensor) -> Tensor:
        if _has_rows(x):
            return x
        if _place(x) not in self.copies:  # Keeping `x` keeps its place from being used again.
            self.copies[_place(x)] = x, x.contiguous()
        return self.copies[_place(x)][1]


def _storage(x: Tensor) -> int:
    return x.untyped_storage()._cdata


def _place(x: Tensor) -> object:
    return _storage(x), x.storage_offset(), x.shape, x.stride()


def _rows_in_cache(columns: int) -> int:
    """How many rows of a right operand fit in half of the processor's L2 cache.

    `brgemm` reads all of its right operand again for every few rows of the left one. So a larger
    operand is taken at most this many rows at a time.
    """
    cache = torch.cpu.get_capabilities().get("l2_cache_size") or _USUAL_CACHE_BYTES
    return int(cache // 2 // (4 * columns))


def _has_rows(x: Any) -> bool:
    size, stride = (
        (x.shape, x.stride()) if isinstance(x, Tensor) else (x.get_size(), x.get_stride())
    )
    return bool(stride[-1] == 1 and stride[-2] >= size[-1])


@torch.library.custom_op("torchtd::brgemm", mutates_args=())
def _brgemm(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@_brgemm.register_fake
def _(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty(*a.shape[:-1], b.shape[-1])


@register_lowering(torch.ops.torchtd.brgemm.default, type_promotion_kind=None)
def _lowered(a: Any, b: Any) -> Any:
    size = [*a.get_size()[:-1], b.get_size()[-1]]
    strides = ir.FlexibleLayout.contiguous_strides(size)
    layout = ir.FixedLayout(a.get_device(), a.get_dtype(), size, strides)
    return ir.TensorBox.create(_Call(layout, [_stored_by_rows(a), _stored_by_rows(b)]))


def _stored_by_rows(x: Any) -> Any:
    x = ir.ExternKernel.realize_input(x)
    if isinstance(x.get_layout(), ir.FixedLayout) and _has_rows(x):
        return x
    return ir.ExternKernel.require_contiguous(x)


class _Call(ir.ExternKernelOut):
    """Writes the C++ that calls `brgemm`.

    There is a call for each matrix of the batch, and for each slice of the inner axis that fits the
    cache.
    """

    def codegen(self, wrapper: Any) -> None:
        matrices: list[Any] = [*self.inputs, self]
        *batch, rows, columns = self.get_size()
        inner, strides = matrices[0].get_size()[-1], [x.get_stride()[-2] for x in matrices]
        part = math.ceil(inner / math.ceil(inner / _rows_in_cache(columns)))
        starts = [
            f"(float*){x.get_name()}.data_ptr() + {x.get_layout().offset} + k * {step}"
            + (f" + i * {x.get_stride()[0]}" if batch else "")
            for x, step in zip(matrices, (1, strides[1], 0), strict=True)
        ]
        sizes = rows, columns, f"std::min<int64_t>({part}, {inner} - k)", *strides
        arguments = ", ".join(map(str, [*sizes, *[_FLOAT32] * 3, "k > 0", *starts, "false"]))
        wrapper.include_extra_header("torch/csrc/stable/c/shim.h")
        wrapper.writeline(
            f"for (int64_t i = 0; i < {batch[0] if batch else 1}; ++i) "
            f"for (int64_t k = 0; k < {inner}; k += {part}) "
            f"AOTI_TORCH_ERROR_CODE_CHECK(torch_cpublas_brgemm({arguments}));"
        )
