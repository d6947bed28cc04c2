"""Calls a compiled loop through ctypes, which unlike torch's loader lets go of the GIL."""

import ctypes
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

    def __call__(self, tensors: list[Tensor]) -> None:
        handles = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(tensors)
        inputs = (ctypes.c_void_p * len(handles))(*[self._address(h, None) for h in handles])
        dummy = ctypes.c_void_p()
        # Adam's moments decay into denormal numbers, which are many times slower.
        torch.set_flush_denormal(True)
        try:
            if self.run(inputs, ctypes.byref(dummy)):
                raise RuntimeError("the compiled loop failed")
        finally:
            torch.set_flush_denormal(False)
        # The loop's one result is ours to free.
        torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs([self._capsule(dummy, None, None)])
