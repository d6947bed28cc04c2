"""What this process may use of the machine: its cores, and its GPU."""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import torch

from torchtd.errors import headline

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


@dataclass(frozen=True)
class Gpu:
    """What came of trying the GPU. It is true if the GPU can be used.

    Attributes:
        name: the card's name, if torch found a card.
        fault: why it cannot be used, as a clause for a message.
    """

    name: str | None
    fault: str | None

    def __bool__(self) -> bool:
        return self.fault is None


def usable_gpu() -> Gpu:
    """Try a few kernels on the GPU. This starts CUDA, if there is a card.

    Torch calls a card available even if it is full, or is too old for this build of torch.
    """
    name = None
    # Torch gives the cause, such as an old driver, as a warning of many lines.
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            if not torch.cuda.is_available():
                cause = f" ({headline(Warning(warned[0].message))})" if warned else ""
                return Gpu(None, f"torch finds no CUDA GPU{cause}")
            name = torch.cuda.get_device_name()
            ones = torch.ones(2, 2, device="cuda")
            (ones @ ones).sum().item()
        except Exception as error:  # CUDA's failures have no common type.
            card = f"the {name}" if name else "the GPU"
            return Gpu(name, f"torch cannot run on {card} ({headline(error)})")
    return Gpu(name, None)
