"""The cache of compiled code, and what a user is told when there can be no such code."""

import json
import platform
import re
import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from conftest import contents
from test_checking import COMPILED, growth, start
from torch._inductor import config
from torch._inductor.cpp_builder import run_compile_cmd
from torch._inductor.runtime.cache_dir_utils import cache_dir

from torchtd.engine import runs
from torchtd.engine.failures import CannotCompile
from torchtd.engine.native import cache, inductor, toolchain
from torchtd.errors import InputError

REQUIRED = replace(COMPILED, required=True)


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """The cache, in a home folder whose name has a space."""
    for name in ("TORCHTD_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "Ada Lovelace"))
    return tmp_path / "Ada Lovelace/.cache/torchtd"


class Code:
    """Stands in for a compiled loop, and notes what is done to it."""

    key = "graph"

    def __init__(self, mismatch=None, retry=False):
        self.events, self.mismatch = [], mismatch
        cache.load_checked(self, self.check, retry)

    def build(self, folder):
        self.events.append("build")
        (folder / "loop.so").write_bytes(b"machine code")

    def load(self, folder):
        assert (folder / "loop.so").read_bytes() == b"machine code"
        self.events.append("load")

    def check(self):
        self.events.append("check")
        return self.mismatch


NEW, CACHED = ["build", "load", "check"], ["load"]


def test_miscompiled_machine_code_is_refused_and_remembered(monkeypatch, folder, caplog):
    usual = inductor.simplify

    def subtracting(*args):
        module = usual(*args)
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
            if node.meta["val"].is_floating_point():
                node.target = torch.ops.aten.sub.Tensor
        module.recompile()
        return module

    monkeypatch.setattr(inductor, "simplify", subtracting)
    with pytest.raises(InputError, match=r"engine=compiled, but .* disagrees .* x is off by"):
        start(growth(0.5), REQUIRED)
    (verdict,) = folder.glob("*/verdict.json")
    assert "x is off by" in json.loads(verdict.read_text())["mismatch"]

    monkeypatch.delattr(inductor, "build")
    monkeypatch.delattr(runs, "find_mismatch")
    fallen = start(growth(0.5))
    assert "Training eagerly, as the compiled loop disagrees" in caplog.text
    fallen.write(torch.ones(200), "context", "y")
    fallen.advance(2)
    assert fallen.read("x").tolist() == [1.5] * 200


def test_only_an_explicit_request_rebuilds_code_that_failed_its_check():
    with pytest.raises(CannotCompile, match="x is off"):
        Code("x is off")
    with pytest.raises(CannotCompile, match="x is off"):
        Code()
    assert Code(retry=True).events == NEW
    assert Code(retry=True).events == CACHED


@pytest.mark.parametrize("name", ["loop.so", "verdict.json"])
@pytest.mark.parametrize("damage", [lambda x: x[:5], lambda x: bytes(len(x)), None])
def test_a_damaged_entry_is_built_again(folder, name, damage):
    assert Code().events == NEW
    (file,) = folder.glob(f"*/{name}")
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    assert Code().events == NEW
    assert Code().events == CACHED


def test_cached_code_is_used_without_writing_to_the_cache(folder):
    Code()
    for lock in folder.glob("*.lock"):
        lock.unlink()
    before = contents(folder), folder.stat().st_mtime_ns
    assert Code().events == CACHED
    assert (contents(folder), folder.stat().st_mtime_ns) == before


def test_a_cache_that_cannot_be_written_does_not_stop_compiling(folder, caplog):
    folder.parent.mkdir(parents=True)
    folder.touch()
    assert Code().events == NEW
    assert "Set TORCHTD_CACHE" in caplog.text


def test_another_compiler_libc_or_flag_has_an_entry_of_its_own(monkeypatch, tmp_path):
    def install_compiler(version):
        (tmp_path / "c++").write_text(f"#!/bin/sh\necho {version}\n")
        (tmp_path / "c++").chmod(0o755)
        monkeypatch.setenv("CXX", str(tmp_path / "c++"))

    changes = [
        lambda: install_compiler(12),
        lambda: install_compiler(13),
        lambda: monkeypatch.setenv("CXX", f"{tmp_path / 'c++'} -O0"),
        lambda: monkeypatch.setattr(platform, "libc_ver", lambda: ("musl", "1.2")),
        lambda: monkeypatch.setenv("TORCHINDUCTOR_CPP_ENABLE_UNSAFE_MATH_OPT_FLAG", "1"),
    ]
    for change in changes:
        change()
        assert Code().events == NEW
    with config.patch({"cpp.simdlen": 256}):
        assert Code().events == NEW
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    assert Code().events == CACHED
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert Code().events == CACHED


def test_a_failed_compile_shows_the_first_error_and_leaves_no_entry(
    monkeypatch, tmp_path, folder, caplog
):
    def compile_nonsense(*_):
        (tmp_path / "bad.cpp").write_text("#warning hmm\n#error the cause\n#error a sequel\n")
        run_compile_cmd(shlex.join([*toolchain.compiler(), "-c", "bad.cpp"]), str(tmp_path))

    monkeypatch.setattr(inductor, "_compile", compile_nonsense)
    assert not start(growth(0.5)).engine.compiled
    with pytest.raises(InputError, match=r"compiler failed \(bad.cpp:2:2: error: .*the cause\)"):
        start(growth(0.5), REQUIRED)
    assert caplog.text.count("Compiling;") == 2
    assert not any(path.is_dir() for path in folder.iterdir())


@pytest.mark.parametrize(
    ("system", "output", "said"),
    [
        ("linux", "/bin/ld: cannot find -lgomp\ncollect2: error: ld returned 1", "find -lgomp$"),
        ("linux", "In file included from error.h:1:\na.h:2: error: no\n", "^a.h:2: error: no$"),
        ("darwin", "a.h:1: fatal error: 'omp.h' file not found", "found; .*brew install libomp"),
        ("darwin", "ld: library 'omp' not found\nclang: error: failed", "found; .*libomp"),
        ("darwin", "a.cpp:1: error: cannot compile", "compile$"),
    ],
)
def test_the_cause_is_picked_from_a_compilers_output(monkeypatch, system, output, said):
    monkeypatch.setattr(sys, "platform", system)
    assert re.search(said, toolchain.first_error(output))


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (torch, "__version__", "2.11.0+cu130", "needs torch 2.16 or later, and this is 2.11.0"),
        (toolchain, "sys", SimpleNamespace(platform="win32"), "not support the CPU on Windows"),
        (shutil, "which", lambda name: None, "no C++ compiler was found"),
    ],
)
def test_a_machine_that_cannot_compile_says_why(monkeypatch, caplog, owner, name, value, cause):
    monkeypatch.setattr(owner, name, value)
    assert not start(growth(0.5)).engine.compiled
    assert cause in caplog.text
    assert "Compiling" not in caplog.text


def test_inductor_is_given_no_path_with_a_space(monkeypatch, folder):
    folder.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder))

    def report(*_):
        paths = cache_dir(), config.aot_inductor.output_path
        raise CannotCompile(f"{' ' in ''.join(paths)}, {config.aot_inductor.precompile_headers}")

    monkeypatch.setattr(inductor, "_compile", report)
    with pytest.raises(InputError, match="but False, False"):
        start(growth(0.5), REQUIRED)
