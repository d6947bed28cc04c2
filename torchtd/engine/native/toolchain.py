"""What compiling needs of the machine, and what to tell a user whose machine lacks it."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile

import torch

from torchtd.engine.failures import CannotCompile

_OLDEST_TORCH = "2.16"
_INDUCTOR_VARIABLES = ("TORCHINDUCTOR_", "AOT_INDUCTOR_", "AOTINDUCTOR_", "ATEN_CPU_CAPABILITY")
# These do not shape the code, and Inductor sets some of them itself as it compiles.
_WITHOUT_EFFECT = re.compile("cache_dir|compile_threads|worker_start|aot_inductor.metadata", re.I)


def require_cpu_support() -> None:
    """Raise where the CPU's loop is known not to compile. The GPU's loop has no such limits."""
    if sys.platform == "win32":
        raise CannotCompile("the compiled engine does not support the CPU on Windows")
    # Nightly and vendors' builds, such as 2.16.0a0, count as the release that they lead to.
    if _release(torch.__version__) < _release(_OLDEST_TORCH):
        raise CannotCompile(
            f"compiling for the CPU needs torch {_OLDEST_TORCH} or later, "
            f"and this is {torch.__version__}"
        )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def compiler() -> list[str]:
    """The command of the C++ compiler that Inductor will use. It is empty if there is none."""
    usual = "clang++" if sys.platform == "darwin" else "g++"
    name, *options = shlex.split(os.environ.get("CXX", "")) or [usual]
    found = shutil.which(name)
    return [found, *options] if found else []


def compiler_identity() -> str | None:
    """The compiler's command and version, if there is a compiler."""
    if not (command := compiler()):
        return None
    version = subprocess.run([*command, "--version"], capture_output=True).stdout
    return repr((command, version))


def compiler_flags() -> list[str]:
    """The extra flags that we want, less any that this compiler refuses.

    `-fwrapv` makes integers wrap, as the random streams need. The others ask for copies of whole
    registers, without which each load of a vector of integers stalls.
    """
    wanted = ("-fwrapv", "-mmove-max=256", "-mstore-max=256")
    command = [*compiler(), "-march=native", "-Werror", "-fsyntax-only", "-x", "c++", os.devnull]
    return [f for f in wanted if not subprocess.run([*command, f], capture_output=True).returncode]


def surroundings() -> list[object]:
    """What compiled code depends on besides its graph and the compiler: the processor, the C
    library, torch, and Inductor's flags, whether set in the environment or from Python."""
    from torch._inductor import config

    features: set[str] = set()
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as lines:
            features = {line for line in lines if line.startswith(("flags", "Features"))}
    flags = [f"{k}={x}" for k, x in os.environ.items() if k.startswith(_INDUCTOR_VARIABLES)]
    flags += config.codegen_config().splitlines()
    flags = sorted(flag for flag in flags if not _WITHOUT_EFFECT.search(flag.split("=")[0]))
    processor = platform.machine(), torch.backends.cpu.get_cpu_capability(), sorted(features)
    build = torch.__version__, torch.version.git_version
    return [processor, platform.libc_ver(), build, flags]


def is_plain(path: str) -> bool:
    """Whether a path survives Inductor, which puts paths into command lines without quotes."""
    return not re.search(r"""[\s'"\\]""", path)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder with a plain path."""
    usual = tempfile.gettempdir()
    return tempfile.TemporaryDirectory(prefix="torchtd-", dir=usual if is_plain(usual) else "/tmp")


def first_error(output: str) -> str:
    """The line of a compiler's output that says what went wrong, and the cure if we know it."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    # A linker gives the cause without the word "error", and the compiler then says that it failed.
    causes = (line for line in lines if re.search(r"\berror:|(^|/)ld(\.\w+)?: (?!warn)", line))
    first = next(causes, lines[0] if lines else "the compiler printed nothing")
    if sys.platform == "darwin" and re.search(r"\b(omp|libomp|lomp)\b", output):
        return f"{first}; on macOS, compiling needs libomp: brew install libomp"
    return first
