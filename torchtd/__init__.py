"""Temporal-difference learning with function approximation, on PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchtd.api import check, run
    from torchtd.building.trained import load
    from torchtd.envs.task import Spaces, Task
    from torchtd.metrics import Metric, Probe
    from torchtd.studies.stored import results
    from torchtd.transition import Successor, Transition

__version__ = "0.2.0"
__all__ = [
    "Metric",
    "Probe",
    "Spaces",
    "Successor",
    "Task",
    "Transition",
    "check",
    "load",
    "results",
    "run",
]

_HOMES = {
    "Metric": "metrics",
    "Probe": "metrics",
    "Spaces": "envs.task",
    "Successor": "transition",
    "Task": "envs.task",
    "Transition": "transition",
    "check": "api",
    "load": "building.trained",
    "results": "studies.stored",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `--help` need not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'torchtd' has no attribute {name!r}")
    return getattr(import_module(f"torchtd.{_HOMES[name]}"), name)
