"""Calls a compiled loop through ctypes, which unlike torch's loader lets go of the GIL."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor


class Library:
    """A compiled function that several threads can run at the same time."""

    _address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    _capsule = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )(("PyCapsule_New", ctypes.pythonapi))

    def __init__(self, path: Path) -> None:
        self.run = ctypes.CDLL(str(path.resolve())).run

    def __call__(
        self, tensors: list[Tensor], before_step: Callable[[], bool] | None = None
    ) -> None:
        """Run the loop on `tensors`, which it changes in place.

        The loop calls `before_step` ahead of each step, and ends early if that returns false.
        """
        errors: list[BaseException] = []
        callback = _callback(before_step, errors) if before_step else None
        handles = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(tensors)
        inputs = (ctypes.c_void_p * len(handles))(*[self._address(h, None) for h in handles])
        dummy = ctypes.c_void_p()
        # Adam's moments decay into denormal numbers, which are many times slower.
        torch.set_flush_denormal(True)
        try:
            if self.run(inputs, ctypes.byref(dummy), callback):
                raise RuntimeError("the compiled loop failed")
        finally:
            torch.set_flush_denormal(False)
        # The loop's one result is ours to free.
        torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs([self._capsule(dummy, None, None)])
        if errors:
            raise errors[0]


def _callback(function: Callable[[], bool], errors: list[BaseException]) -> object:
    """Wrap `function` so that native code can call it.

    The loop turns gradients off and flushes denormal numbers to zero. `function` runs with the
    caller's gradient mode, and without flushing. An exception cannot pass through native code, so
    it is added to `errors` and ends the loop.
    """
    with_grad = torch.is_grad_enabled()

    def call() -> bool:
        try:
            torch.set_flush_denormal(False)
            with torch.set_grad_enabled(with_grad):
                return function()
        except BaseException as error:
            errors.append(error)
            return False
        finally:
            torch.set_flush_denormal(True)

    return ctypes.CFUNCTYPE(ctypes.c_bool)(call)
