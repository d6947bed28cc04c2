"""Refuses a job that cannot fit, before it starts."""

import os
from contextlib import suppress

import psutil
import torch

from torchtd.engine.machine import available_cores, cgroup_folders
from torchtd.errors import InputError


def total_memory(device: str = "cpu") -> float:
    """What this process may use. A container or a Slurm job may get less than the machine has."""
    if device == "cuda":
        return torch.cuda.mem_get_info()[0]
    limits = [psutil.virtual_memory().total]
    for folder in cgroup_folders("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", available_cores())):
        with suppress(KeyError, ValueError):
            limits.append(int(os.environ[name]) * count * 2**20)
    return min(limit for limit in limits if limit > 0)


def require_memory(needed: float, what: str, advice: str = "", device: str = "cpu") -> None:
    if needed > 0.8 * (total := total_memory(device)):
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and the {device} has "
            f"{total / 1e9:,.1f} GB. {advice}".strip()
        )
