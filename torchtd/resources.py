"""The cores and the memory that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from torchtd.errors import InputError

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def available_cores() -> int:
    """The cores that this process may keep busy.

    A container or a Slurm job may see all the machine's cores and be allowed only a few.
    """
    affinity = getattr(os, "sched_getaffinity", None)  # Windows and macOS have none.
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    for folder in cgroup_folders("cpu"):
        # A group may use `quota` microseconds in each `period`. No limit reads "max" or -1.
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)


def cgroup_folders(controller: str) -> Iterator[Path]:
    """The folders that may hold this process's limit on a resource, such as `cpu` or `memory`.

    Linux limits processes through control groups, which are nested folders. The limit of every
    enclosing group applies. Inside a container, only the outermost folder may exist.
    """
    try:
        memberships = _MEMBERSHIPS.read_text("utf-8", "replace").splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, name = line.split(":", 2)
        # Version 2 has one tree, and names no controller. Version 1 has a tree for each.
        if not controllers or controller in controllers.split(","):
            tree = _CGROUPS / controller if controllers else _CGROUPS
            group = PurePosixPath(name.lstrip("/"))
            yield from (tree / enclosing for enclosing in (group, *group.parents))


def total_memory(device: str = "cpu") -> float:
    """The bytes of memory that this process may use. On a GPU, those that are free.

    A container or a Slurm job may get less than the machine has.
    """
    if device == "cuda":
        import torch  # Reports do without it.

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
