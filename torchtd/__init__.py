"""Temporal-difference learning with function approximation, on PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchtd.experiment.trained import load
    from torchtd.studies.stored import results
    from torchtd.transition import Successor, Transition

__version__ = "0.2.0"
__all__ = ["Successor", "Transition", "load", "results"]

_HOMES = {
    "Successor": "transition",
    "Transition": "transition",
    "load": "experiment.trained",
    "results": "studies.stored",
}


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that `--help` need not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'torchtd' has no attribute {name!r}")
    return getattr(import_module(f"torchtd.{_HOMES[name]}"), name)
