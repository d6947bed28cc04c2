"""Refuses a job that cannot fit, before it starts."""

import math
import os
from contextlib import suppress
from pathlib import Path

import torch

from torchtd.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_memory(device: str = "cpu") -> float:
    if device == "cuda":
        return torch.cuda.mem_get_info()[0]
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(needed: float, what: str, advice: str = "", device: str = "cpu") -> None:
    if needed > 0.8 * (total := total_memory(device)):
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and the {device} has "
            f"{total / 1e9:,.1f} GB. {advice}".strip()
        )
