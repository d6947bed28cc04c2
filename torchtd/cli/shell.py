"""Runs a command as a whole process, and turns its errors into short messages and exit statuses."""

import io
import shlex
import sys
from collections.abc import Callable

from torchtd.errors import InputError, Interrupted
from torchtd.experiment.process import tune_process


def exit_on_errors(command: Callable[[], None]) -> None:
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
