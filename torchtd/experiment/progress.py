"""A job's progress: a bar in a terminal or a notebook, and elsewhere lines of the log."""

import logging
import sys
import time
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_FORMAT = (
    "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} "
    "[{rate_noinv_fmt}, {remaining} left{postfix}]"
)


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # Or tqdm would leave a thread running.


class Progress:
    """Shows how far a job has come.

    Rates count only the steps that this command has trained, and only the time spent on them.

    Args:
        total: the steps or episodes of each run, summed over the job's chunks.
    """

    def __init__(self, total: int, unit: str, quiet: bool) -> None:
        live = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
        self.total, self.unit, self.logs = total, unit, not (quiet or live)
        self.options: dict[str, Any] = {"total": total, "unit": f" {unit}", "unit_scale": True}
        self.hidden = quiet or not live
        self.bar: _Bar | None = None
        self.is_shown, self.latest = not quiet, ""

    def preparing(self, done: int, compiles: bool) -> None:
        self._show("Compiling" if compiles else "Starting", done, "{desc}…")

    def training(self, done: int) -> None:
        self.began = self.spoke = time.monotonic()
        self.first = done
        self._show("Training", done, _FORMAT)

    def reach(self, done: int) -> None:
        if self.bar is not None:
            self.bar.set_postfix_str(self.latest, refresh=False)
            self.bar.update(done - self.bar.n)
        now = time.monotonic()
        if self.logs and now - self.spoke >= _SECONDS_BETWEEN_LINES:
            self.spoke = now
            shape = _FORMAT.replace("|{bar}|", ",")
            figures: dict[str, Any] = {
                "postfix": self.latest,
                "initial": self.first,
                "prefix": "Training",
            }
            log.info(
                "%s",
                tqdm.format_meter(
                    done, elapsed=now - self.began, bar_format=shape, **self.options, **figures
                ),
            )

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def _show(self, phase: str, done: int, shape: str) -> None:
        self.close()
        if not self.hidden:
            self.bar = _Bar(
                desc=phase,
                initial=done,
                bar_format=shape,
                leave=False,
                smoothing=0.1,
                **self.options,
            )
