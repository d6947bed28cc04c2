"""The cores and the GPU that a process may use. Limits and cards are simulated."""

import os
import warnings

import pytest
import torch

from torchtd import resources
from torchtd.engine import usable_gpu
from torchtd.resources import available_cores


@pytest.fixture
def sixteen_cores(monkeypatch, tmp_path):
    """A machine whose control groups are under `tmp_path`."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "3200000 100000"}, 16),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/mine", {"other/cpu.max": "100000 100000"}, 16),
        # A container sees its own group as the outermost, under the name that the host gave it.
        ("3:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": 200, "cpu/cpu.cfs_period_us": 100}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 16),
        ("2:cpuset:/a", {"cpu/a/cpu.cfs_quota_us": 100, "cpu/a/cpu.cfs_period_us": 100}, 16),
    ],
)
def test_a_containers_quota_limits_the_cores(sixteen_cores, tmp_path, memberships, files, cores):
    for name, text in (files | {"memberships": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_cores() == cores


@pytest.mark.parametrize(("allowed", "cores"), [("4", 4), ("32", 16), ("", 16)])
def test_a_slurm_job_limits_the_cores(sixteen_cores, monkeypatch, allowed, cores):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", allowed)
    assert available_cores() == cores


def test_a_system_without_affinity_or_control_groups_has_all_its_cores(sixteen_cores, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    assert available_cores() == 64


@pytest.mark.filterwarnings("error")
def test_a_gpu_is_usable_only_if_a_kernel_runs_on_it(monkeypatch):
    def old_driver():
        warnings.warn("The NVIDIA driver is too old.\nPlease update it.", stacklevel=1)
        return False

    def no_kernel(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available\nSearch for it.")

    monkeypatch.setattr(torch.cuda, "is_available", old_driver)
    assert not (gpu := usable_gpu())
    assert gpu.fault == "torch finds no CUDA GPU (Warning: The NVIDIA driver is too old.)"

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "GTX 1080")
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert not (gpu := usable_gpu())
    assert "on the GTX 1080 (RuntimeError: CUDA error: no kernel image is available)" in gpu.fault

    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
    assert (gpu := usable_gpu())
    assert gpu.name == "GTX 1080"
