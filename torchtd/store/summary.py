"""A run's results in brief: as data for summary.json, and as a table."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from torchtd.arrays import Array
from torchtd.config.flat import label
from torchtd.config.schema import Setting
from torchtd.store.diagnostics import DIAGNOSTICS, sentence
from torchtd.store.statistics import LARGEST_REWARD, mean_and_stderr
from torchtd.tables import aligned

if TYPE_CHECKING:
    from torchtd.meters.forecast import Forecast

_MOST_ROWS, _MOST_TOLD = 60, 5


def summarize(
    settings: list[Setting],
    by_run: dict[str, dict[str, Array]],
    ends: dict[str, Array],
    scales: Array,
    forecasts: list["Forecast | None"],
) -> list[dict[str, Any]]:
    """An entry for each setting, from the figures of a `Collection`."""
    bounds = settings[0].divergence
    # Each factor multiplies a size in the rewards' own units, so rescaling them changes no verdict.
    sizes = np.fmax(scales[:, None], ends.get(LARGEST_REWARD, 0))
    norms = _limits(bounds.weight_factor, np.fmax(ends["first_weight_norm"], sizes))
    norms = norms.clip(max=bounds.weight_norm)
    sound = np.isfinite(ends["weight_norm"]) & (ends["weight_norm"] <= norms)
    limits = np.full(sound.shape, np.inf)
    if "rmsve" in ends:
        size = np.fmax(ends["first_rmsve"], scales[:, None])
        limits = _limits(bounds.error_factor, size)
        sound &= np.isfinite(ends["rmsve"]) & (ends["rmsve"] <= limits)
    statistics = {
        kind: {name: mean_and_stderr(name, values) for name, values in by_run[kind].items()}
        for kind in ("final", "average")
    }

    def entry(i: int) -> dict[str, Any]:
        result: dict[str, Any] = {
            "params": settings[i].params,
            "diverged": int((~sound[i]).sum()),
            "diverged_seeds": (settings[0].seed + np.flatnonzero(~sound[i])).tolist(),
            "diverged_above": {
                "weight_norm": _finite(norms[i].max()),
                "rmsve": _finite(limits[i].max()),
            },
        }
        for kind, table in statistics.items():
            result[kind] = {
                name: {"mean": _finite(mean[i]), "stderr": _finite(stderr[i])}
                for name, (mean, stderr) in table.items()
            }
        if forecast := forecasts[i]:
            limit = forecast.max_step_size
            result["theory"] = {"stable": forecast.stable, "max_step_size": _finite(limit)}
        return result

    return [entry(i) for i in range(len(settings))]


def _limits(factor: float | None, sizes: Array) -> Array:
    return np.asarray((factor or np.inf) * np.where(sizes > 0, sizes, 1))


def _finite(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def table(summary: dict[str, Any]) -> str:
    """One setting gets a row per metric; a grid gets a row per setting."""
    entries, seeds = summary["settings"], summary["num_seeds"]
    names = [name for name in entries[0]["final"] if name not in DIAGNOSTICS] or [
        *entries[0]["final"]
    ]
    if len(entries) == 1:
        (entry,) = entries
        rows = [["", "at the start", "at the end", "average"]]
        for name in names:
            figures = summary["initial"][name], entry["final"][name], entry["average"][name]
            rows.append([name, *map(_figure, figures)])
        return f"{aligned(rows)}\n{entry['diverged']} of {seeds} runs diverged."
    rows = [["at the end", *names, "diverged"]]
    for entry in entries[:_MOST_ROWS]:
        figures = tuple(entry["final"][name] for name in names)
        rows.append(
            [label(entry["params"]), *map(_figure, figures), f"{entry['diverged']}/{seeds}"]
        )
    rest = len(entries) - _MOST_ROWS
    return aligned(rows) + (f"\n… and {rest} more in summary.json" if rest > 0 else "")


def divergences(summary: dict[str, Any]) -> list[str]:
    """A line on how a run diverged, for each of the first few settings in which one did."""
    told = [entry for entry in summary["settings"] if "divergence" in entry]
    lines = []
    for entry in told[:_MOST_TOLD]:
        setting, line = label(entry["params"]), sentence(entry["divergence"], summary["unit"])
        lines.append(f"{setting}: {line}" if setting else line)
    if more := sum(bool(entry["diverged"]) for entry in summary["settings"]) - len(lines):
        lines.append(f"Settings with a diverged run: {more:,} more, in summary.json.")
    return lines


def initial_figures(initial: dict[str, Array]) -> dict[str, dict[str, float | None]]:
    """Each metric at the first point, over all runs."""
    found = {}
    for name, values in initial.items():
        mean, stderr = mean_and_stderr(name, values.reshape(1, -1))
        found[name] = {"mean": _finite(mean[0]), "stderr": _finite(stderr[0])}
    return found


def _figure(figure: dict[str, float | None]) -> str:
    mean, stderr = figure["mean"], figure["stderr"]
    if mean is None:
        return "-"
    return (
        f"{mean:.6g}" if not stderr or stderr < 1e-9 * abs(mean) else f"{mean:.4g} ± {stderr:.2g}"
    )
