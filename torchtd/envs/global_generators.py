"""Private states of the global random generators, for running users' code.

That code may draw from the global generators of NumPy, Python or torch, or make a NumPy generator
with no seed. It gets states of its own for all of these, so that its draws follow its run's seed
and disturb no other code.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.random import bit_generator

_SEEDING = vars(bit_generator)
"""NumPy takes the seed of an unseeded generator from the function `randbits` in here."""


@contextmanager
def restored_afterwards() -> Iterator[None]:
    """Leaves the global generators as they were. A whole loop of steps can share one block."""
    if OwnGenerators.guarded:
        yield
        return
    numpy_bits, python = np.random.get_bit_generator(), random.getstate()
    torch_state = torch.default_generator.get_state()
    entropy, _SEEDING["randbits"] = _SEEDING.get("randbits"), random.getrandbits
    OwnGenerators.guarded = True
    try:
        yield
    finally:
        _SEEDING["randbits"] = entropy
        OwnGenerators.guarded = False
        np.random.set_bit_generator(numpy_bits)
        random.setstate(python)
        torch.default_generator.set_state(torch_state)


class OwnGenerators:
    """Inside `with`, the global generators continue from where the last such block left them."""

    guarded = False

    def __init__(self, seed: int) -> None:
        self._numpy = np.random.MT19937(seed)
        self._torch = torch.Generator().manual_seed(seed).get_state()
        self._keep_python(random.Random(seed))

    def __enter__(self) -> None:
        self._guard = None if self.guarded else restored_afterwards()
        if self._guard:
            self._guard.__enter__()
        np.random.set_bit_generator(self._numpy)
        random.setstate(self._python)
        torch.default_generator.set_state(self._torch)

    def __exit__(self, *error: object) -> None:
        self._torch = torch.default_generator.get_state()
        if random.random() != self._next_python:  # Much quicker than reading the state.
            self._keep_python(random)
        if self._guard:
            self._guard.__exit__(None, None, None)

    def get(self) -> dict[str, Any]:
        return {"numpy": self._numpy.state, "python": self._python, "torch": self._torch}

    def set(self, states: dict[str, Any]) -> None:
        self._numpy.state, self._torch = states["numpy"], states["torch"]
        generator = random.Random()
        generator.setstate(states["python"])
        self._keep_python(generator)

    def _keep_python(self, generator: Any) -> None:
        self._python = generator.getstate()
        self._next_python = generator.random()
