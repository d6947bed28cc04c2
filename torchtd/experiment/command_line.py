"""What the commands share: Hydra without its side effects, and errors as short messages.

Nothing here imports torch, so that help and misspellings are answered at once.
"""

import gc
import io
import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any

from torchtd.errors import InputError, unknown
from torchtd.yaml_limits import MAX_DEPTH

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
"""Inside the package when installed from a wheel, and beside it in a checkout."""

_NO_SIDE_EFFECTS = (
    "hydra.run.dir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
)


class Interrupted(BaseException):
    """Signals stopped the work, which was saved."""

    def __init__(self, signals: list[int], out: str) -> None:
        super().__init__(signals, out)
        self.signals, self.out = signals, out


def options(group: str) -> dict[str, str]:
    """A config group's options, each with the first comment of its file."""
    found = {}
    for file in sorted((CONF / group).glob("*.yaml")):
        comment = re.search(r"^# (?!@package)(.*)", file.read_text("utf-8"), re.MULTILINE)
        found[file.stem] = comment[1] if comment else ""
    return found


def quoted(text: str) -> str:
    """`text` as a Hydra value that stays text, whatever characters it has."""
    from hydra.core.override_parser.types import Quote, QuotedString

    plain = re.sub(r"(\\*)\$\{", lambda found: 2 * found[1] + r"\${", text)
    return QuotedString(plain, Quote.single).with_quotes()


def quote_paths(arguments: Iterable[str], keys: Iterable[str]) -> list[str]:
    """Quote the values of `keys`, unless the user has."""
    result = []
    for argument in arguments:
        key, _, value = argument.partition("=")
        as_meant = value in ("", "null") or (value[0] in "'\"" and value[0] == value[-1])
        result.append(argument if key not in keys or as_meant else f"{key}={quoted(value)}")
    return result


def quote_training_paths(arguments: Iterable[str]) -> list[str]:
    arguments = quote_paths(arguments, ("out", "env.file"))
    return [a if "=[" in a else quote_paths([a], ["env.policy"])[0] for a in arguments]


def parsed(value: str) -> str | None:
    """The text that a quoted Hydra value stands for."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    return OmegaConf.create({"x": OverridesParser.create().parse_override(f"x={value}").value()}).x


def compose_training(overrides: list[str]) -> dict[str, Any]:
    """The config that `python -m torchtd.train` makes of these overrides."""
    if flags := [word for word in overrides if word.startswith("-")]:
        raise InputError(f"Only key=value is allowed here, not {flags[0]}.")
    from torchtd.experiment.config_files import with_given_keys

    found: list[dict[str, Any]] = []
    run_hydra(CONF / "config.yaml", quote_training_paths(overrides), found.append)
    return with_given_keys(found[0], overrides)


def is_sweep(arguments: list[str]) -> bool:
    return bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {x.lstrip("+") for x in arguments})


def run_hydra(file: Path, arguments: list[str], job: Callable[[Any], None]) -> None:
    """Compose the config, or each of a sweep's, and call `job` with it as plain data."""
    import hydra
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf import DictConfig, OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    for argument in arguments:
        depths = accumulate((x in "[{(") - (x in "]})") for x in argument)
        if max(depths, default=0) > MAX_DEPTH:
            raise InputError(f"{argument[:40]}… is nested more than {MAX_DEPTH} levels deep.")
    failures: list[Exception] = []

    def run(config: DictConfig) -> None:
        show_log()
        try:
            job(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
        except (InputError, OmegaConfBaseException) as error:
            if is_sweep(arguments):  # Hydra runs the other jobs, then names the one that failed.
                raise
            failures.append(error)

    # Hydra's parser wants the overrides in one stretch, ahead of any flag.
    first_flag = next((i for i, a in enumerate(arguments) if a.startswith("-")), len(arguments))
    flags = [a for a in arguments[first_flag:] if not re.match(r"[+~]*[\w./@]+=", a)]
    overrides = [a for i, a in enumerate(arguments) if i < first_flag or a not in flags]
    argv, sys.argv = sys.argv, [sys.argv[0], *_NO_SIDE_EFFECTS, *overrides, *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise its errors and not print them.
    try:
        if flags or any("hydra" in override for override in overrides):
            hydra.main(str(file.parent), file.stem)(run)()
        else:  # Composing alone takes half the time of Hydra's whole application.
            with hydra.initialize_config_dir(str(file.parent)):
                config = hydra.compose(file.stem, overrides)
            run(config)
        if failures:
            raise failures[0]
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if not error.options:
            raise InputError(str(error).splitlines()[0]) from None
        raise unknown(group, name, error.options) from None
    except (HydraException, OmegaConfBaseException) as error:
        raise _explained(error) from None
    except YAMLError as error:
        raise InputError(" ".join(str(error).split())) from None
    finally:
        sys.argv = argv


def run_simple_command(
    name: str, arguments: list[str], texts: Iterable[str], job: Callable[[Any], None]
) -> None:
    """A command without groups, whose config file is its help. `texts` are keys to quote."""
    file = CONF / "commands" / f"{name}.yaml"
    if {"-h", "--help"} & set(arguments):
        print(re.sub(r"(?m)^# ?", "", file.read_text("utf-8")))
    elif is_sweep(arguments) or any(re.match(r"\+(?!kwargs\.)", a) for a in arguments):
        raise InputError(f"torchtd.{name} takes only the keys in its --help, and no sweeps.")
    else:
        run_hydra(file, quote_paths(arguments, texts), job)


def _explained(error: Exception) -> InputError:
    message = str(error).strip().splitlines()[0]
    if message.startswith("Ambiguous value"):
        return InputError(f"{message}. Write [a,b] for a grid of numbers, or add -m for a sweep.")
    key = re.search(r"Could not override '([^']+)'", message)
    if not key:
        override = getattr(error, "override", None)
        return InputError(f"Cannot read {override!r}: {message}" if override else message)
    group = key[1].split(".")[:-1]
    node = getattr(error.__cause__, "parent_node", None)
    if node is None or key[1] != getattr(error.__cause__, "full_key", None):
        return InputError(f"Unknown key {key[1]!r}. See --help.")
    return unknown("key", key[1], (".".join([*group, str(known)]) for known in node))


def tune_process() -> None:
    """Importing and tracing make millions of objects that last, which Python's collector would
    search again and again. And NumPy's idle threads would spin on the cores that train."""
    gc.set_threshold(1_000_000)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def show_log() -> None:
    logger = logging.getLogger("torchtd")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler(sys.stderr))
        logger.setLevel(logging.INFO)
        logger.propagate = False


def exit_on_errors(command: Callable[[], None]) -> None:
    """Run a command as the whole of a process."""
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has no λ.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except Interrupted as stop:
        again = shlex.quote(f"out={stop.out}")
        print(
            f"Stopped, and saved. To continue, run the same command with {again}", file=sys.stderr
        )
        sys.exit(128 + stop.signals[0])
    except KeyboardInterrupt:
        sys.exit(130)
