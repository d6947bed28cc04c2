"""Calls AOTInductor's C interface, which unlike torch's loader lets go of the GIL."""

import ctypes
from pathlib import Path

import torch
from torch import Tensor


class Library:
    """A compiled function that `copies` threads can run at the same time."""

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
