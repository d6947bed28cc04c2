"""Random numbers as a function of (seed, purpose, step), so that no run has a generator.

The function is Threefry-2x32 with 13 rounds, which passes BigCrush (Salmon et al. 2011). The
key is (seed, purpose) and the counter is (step, position), so no two streams overlap.
"""

import zlib

import torch
from torch import Tensor

MAX_COUNTER = 2**31 - 1
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def threefry(
    key: tuple[Tensor, int], counter: tuple[Tensor, Tensor | int], rounds: int = 13
) -> tuple[Tensor, Tensor]:
    """Two random words. Words are int32, whose sums wrap as unsigned ones do."""
    keys = (*key, key[0] ^ (key[1] ^ 0x1BD11BDA))
    a, b = counter[0] + key[0], key[1] + torch.zeros_like(key[0]) + counter[1]
    for i in range(rounds):
        a, r = a + b, _ROTATIONS[i % 8]
        b = ((b << r) | ((b >> (32 - r)) & (2**r - 1))) ^ a
        if i % 4 == 3:
            j = i // 4 + 1
            a, b = a + keys[j % 3], b + keys[(j + 1) % 3] + j
    return a, b


def uniforms(seed: Tensor, step: Tensor, purpose: str, count: int) -> Tensor:
    """`[count, *shape]` draws from [0, 1) in float32, for int32 seeds and steps of one shape.

    A draw does not depend on `count`.
    """
    position: Tensor | int = 0
    if count > 2:
        position = torch.arange((count + 1) // 2, dtype=torch.int32, device=seed.device)
        position = position.view(-1, *[1] * max(seed.dim(), step.dim()))
    words = threefry((seed, zlib.crc32(purpose.encode()) >> 1), (step, position))
    pair = [((word >> 8) & (2**24 - 1)).float() * 2.0**-24 for word in words]
    if count > 2:
        return torch.stack(pair, 1).flatten(0, 1)[:count]
    return torch.stack(pair) if count == 2 else pair[0][None]
