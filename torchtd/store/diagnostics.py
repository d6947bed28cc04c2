"""The diagnostics, and what they tell of a run that diverged. docs/diagnostics.md explains each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from torchtd.arrays import Array

GROWTH = 10
"""A measure has grown once it is this many times its first size."""
_SOME_GROWTH = 2


class Diagnostic(NamedTuple):
    """What figures and the account of a divergence need to know of one diagnostic.

    Attributes:
        label: its name in a figure.
        may_explode: whether its growth can be a cause or a sign of divergence. The gradient's
            norm is not counted, as it can vary tenfold from one sample to the next.
    """

    label: str
    may_explode: bool = False


DIAGNOSTICS = {
    "td_error": Diagnostic("mean |δ|", True),
    "mean_value": Diagnostic("mean value"),
    "grad_norm": Diagnostic("gradient's norm"),
    "aux_value": Diagnostic("mean |h|"),
    "correction_ratio": Diagnostic("correction over TD term"),
    "rho_mean": Diagnostic("mean ρ"),
    "rho_max": Diagnostic("largest ρ", True),
    "emphasis_mean": Diagnostic("mean emphasis"),
    "emphasis_max": Diagnostic("largest emphasis", True),
    "trace_norm": Diagnostic("trace's norm", True),
    "action_prob": Diagnostic("probability of the action taken"),
    "dormant_share": Diagnostic("share of dormant units"),
    "step_size": Diagnostic("step size"),
    "epsilon": Diagnostic("ε"),
    "temperature": Diagnostic("temperature"),
}


def course(
    points: Array, curves: Mapping[str, Array], limits: Mapping[str, float]
) -> dict[str, Any]:
    """When one run first passed a limit, and what had grown by then.

    Args:
        curves: its metrics, each with a value for every point. A diagnostic may have NaN for none.
        limits: those of the metrics by which divergence is judged.
    """
    with np.errstate(all="ignore"):
        past = [
            ~(curves[name] <= x) | np.isinf(curves[name])
            for name, x in limits.items()
            if name in curves
        ]
        last = int(np.any(past, 0).argmax()) if np.any(past) else len(points) - 1
        grown, growth = [], {}
        for name, curve in curves.items():
            if name == "weight_norm" or (name in DIAGNOSTICS and DIAGNOSTICS[name].may_explode):
                if name == "weight_norm":  # Here NaN means an overflow, and not a missing value.
                    curve = np.where(np.isnan(curve), np.inf, curve)
                sizes = curve[(curve > 0) & np.isfinite(curve)]
                factors = curve[: last + 1] / (sizes[0] if len(sizes) else np.nan)
                growth[name] = float(factors[np.isfinite(factors)].max(initial=0))
                if (factors >= GROWTH).any():
                    first = int((factors >= GROWTH).argmax())
                    grown.append((first, -factors[first], name))
    order = [{"metric": name, "by": int(points[i])} for i, _, name in sorted(grown)]
    found = {"after": int(points[max(last - 1, 0)]), "by": int(points[last]), "grew": order}
    if not order and max(growth.values(), default=0) > _SOME_GROWTH:
        most = max(growth, key=growth.__getitem__)
        return found | {"grew_most": {"metric": most, "factor": growth[most]}}
    return found


def sentence(divergence: Mapping[str, Any], unit: str) -> str:
    """The result of `course`, to which the run's `seed` has been added, in words."""
    when = "Seed {seed} diverged between {unit} {after:,} and {by:,}.".format(
        **divergence, unit=unit
    )
    if most := divergence.get("grew_most"):
        return f"{when} By then {most['metric']} had grown most, {most['factor']:.1f}-fold."
    if not divergence["grew"]:
        return when
    first, *rest = (f"{x['metric']} (by {x['by']:,})" for x in divergence["grew"])
    later = f", then {', '.join(rest)}" if rest else ""
    return f"{when} The first to grow {GROWTH}-fold was {first}{later}."
