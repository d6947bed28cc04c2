"""Other machines, and input past the stated limits. The machines are simulated."""

import io
import sys

import pytest
import torch
from defaults_snapshot import composed

from torchtd import reproduce, resources
from torchtd import train as command
from torchtd.cli.shell import exit_on_errors
from torchtd.defaults import machine
from torchtd.defaults.resolving import resolve
from torchtd.engine.gpu import Gpu
from torchtd.errors import InputError
from torchtd.resources import total_memory
from torchtd.studies import pool

ALIASES = ", ".join(f"&a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(12))
HOSTILE = {
    "aliases repeat": f"gamma: [&a0 [1], {ALIASES}]",
    "aliases repeat more": "gamma: &a [*a]",
    "nest": "gamma: " + "[" * 100_000 + "]" * 100_000,
    "nested more": "".join(f"k{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(30)),
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_yaml_that_unfolds_without_end_is_refused(train, tmp_path, cause):
    (file := tmp_path / "hostile.yaml").write_text(HOSTILE[cause])
    with pytest.raises(InputError, match=cause):
        train(f"env=file env.file={file}")
    with pytest.raises(InputError, match=cause):
        reproduce.main([str(file), f"out={tmp_path}/study"])


def test_a_deeply_nested_key_is_refused(train):
    with pytest.raises(InputError, match="nested more than"):
        train("optim.lr=" + "[" * 5000 + "]" * 5000)


@pytest.mark.parametrize(
    ("file", "variables"),
    [
        ("job/memory.max", {}),
        (None, {"SLURM_MEM_PER_NODE": "64"}),
        (None, {"SLURM_MEM_PER_CPU": "64", "SLURM_CPUS_PER_TASK": "1"}),
    ],
)
def test_a_jobs_memory_limit_is_seen(monkeypatch, tmp_path, file, variables):
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    (tmp_path / "memberships").write_text("0::/job/step\n")
    (tmp_path / "job").mkdir()
    (tmp_path / (file or "unrelated")).write_text(str(2**26))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert total_memory() == 2**26


def test_a_studys_jobs_share_the_cores(monkeypatch):
    monkeypatch.setattr(pool, "available_cores", lambda: 16)
    assert [pool._sharing({"workers": x}, 5)["workers"] for x in ("auto", 8)] == [3, 8]


@pytest.mark.parametrize(
    ("gpu", "device", "line"),
    [
        (Gpu("H100", None), "cuda", "Training on the H100"),
        (Gpu("GTX 980", "it is too old"), "cpu", "on the CPU, as it is too old"),
    ],
)
def test_a_gpu_is_announced_and_the_cpu_is_the_fallback(monkeypatch, caplog, gpu, device, line):
    monkeypatch.setattr(machine, "usable_gpu", lambda: gpu)
    config = composed("algo=qrc env=cartpole num_seeds=64 workers=1") | {"device": "auto"}
    assert resolve(config)["device"] == device
    assert line in caplog.text


def test_what_windows_lacks_is_not_needed(train, monkeypatch):
    load, mapped = torch.load, []
    monkeypatch.delattr("os.sysconf")
    monkeypatch.setattr("torchtd.store.folder.sys", type("sys", (), {"platform": "win32"}))
    monkeypatch.setattr(torch, "load", lambda *x, **k: mapped.append(k["mmap"]) or load(*x, **k))
    train("steps=2", out=train("steps=1").path)
    assert set(mapped) == {False}

    monkeypatch.setattr("torchtd.cli.shell.tune_process", lambda: None)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252"))
    exit_on_errors(lambda: command.main(["--help"]))
    sys.stdout.flush()
    assert b"qrc_lambda" in pipe.getvalue()
