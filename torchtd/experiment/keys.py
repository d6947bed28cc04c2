"""What each config key may hold. Their defaults and meanings are in conf/."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torchtd.agents.optimizer import OPTIMIZERS
from torchtd.agents.replay import MAX_CAPACITY
from torchtd.engine.streams import MAX_COUNTER
from torchtd.errors import InputError, unknown
from torchtd.losses.semi_gradient import ERRORS
from torchtd.nets.deep import ACTIVATIONS

AUTO = "auto"


@dataclass(frozen=True)
class Number:
    """A number between bounds.

    Attributes:
        open: which of the bounds, "low" and "high", are themselves ruled out.
        grid: whether a list of them makes a grid of settings.
        batched: whether settings that differ in it can share a batch.
    """

    low: float = 0
    high: float = math.inf
    open: str = ""
    whole: bool = False
    optional: bool = False
    grid: bool = True
    batched: bool = False

    def __call__(self, key: str, value: Any) -> Any:
        if value is None and self.optional:
            return None
        above, below = "low" in self.open, "high" in self.open
        if (
            isinstance(value, int | float)
            and not isinstance(value, bool)
            and abs(value) < 1e300
            and (value > self.low if above else value >= self.low)
            and (value < self.high if below else value <= self.high)
            and (value == int(value) or not self.whole)
        ):
            return int(value) if self.whole else float(value)
        if key == "seed" and isinstance(value, list):
            raise InputError("seed is the first seed. For several, give num_seeds.")
        limits = [f"{'above' if above else 'at least'} {self.low:,}"] * (self.low > -math.inf)
        limits += [f"{'below' if below else 'at most'} {self.high:,}"] * (self.high < math.inf)
        kind = "a whole number" if self.whole else "a number"
        raise InputError(f"{key} must be {', '.join([kind, *limits])}, but is {value!r}.")


@dataclass(frozen=True)
class Numbers:
    """A list by nature, which makes no grid."""

    each: Number
    length: int | None = None
    optional: bool = False

    def __call__(self, key: str, value: Any) -> Any:
        if value is None and self.optional:
            return None
        if not isinstance(value, list) or self.length not in (None, len(value)):
            count = f"{self.length} " if self.length else ""
            raise InputError(f"{key} must be a list of {count}numbers, but is {value!r}.")
        return [self.each(f"Each of {key}", x) for x in value]


class Choice:
    def __init__(self, *names: str) -> None:
        self.names = names

    def __call__(self, key: str, value: Any) -> Any:
        if value not in self.names:
            raise unknown(key, value, self.names)
        return value


def flag(key: str, value: Any) -> Any:
    if not isinstance(value, bool):
        raise InputError(f"{key} must be true or false, but is {value!r}.")
    return value


def text(key: str, value: Any) -> Any:
    if value is not None and (not isinstance(value, str) or not value):
        raise InputError(f"{key} must be a name or a path, but is {value!r}.")
    return value


def names(key: str, value: Any) -> Any:
    listed = [value] if isinstance(value, str) else value
    if value is not None and not (
        isinstance(listed, list) and all(isinstance(x, str) for x in listed)
    ):
        raise InputError(f"{key} must be a list of names, but is {value!r}.")
    return listed or None


def text_or_numbers(key: str, value: Any) -> Any:
    return Numbers(Number())(key, value) if isinstance(value, list) else text(key, value)


_ANY = Number(-math.inf)
_RATE, _SHARE = Number(batched=True), Number(0, 1, batched=True)
_POSITIVE, _DECAY = Number(open="low", batched=True), Number(0, 1, open="high")
_COUNT, _SIZE = Number(0, MAX_COUNTER, whole=True), Number(1, MAX_COUNTER, whole=True)
_STEP, _ONE_SIZE = replace(_COUNT, batched=True), replace(_SIZE, grid=False)

KEYS: dict[str, Any] = {
    "steps": replace(_ONE_SIZE, optional=True),
    "episodes": replace(_ONE_SIZE, optional=True),
    "eval_every": _ONE_SIZE,
    "eval_per_decade": Number(1, 1000, whole=True, optional=True, grid=False),
    "metrics": names,
    "seed": replace(_COUNT, grid=False),
    "num_seeds": _ONE_SIZE,
    "updates": Choice("sampled", "expected"),
    "device": Choice("cpu", "cuda"),
    "dtype": Choice("float32", "float64"),
    "engine": Choice("eager", "compiled"),
    "workers": Number(1, 4096, whole=True, grid=False),
    "chunk_runs": replace(_ONE_SIZE, optional=True),
    "block_runs": replace(_ONE_SIZE, optional=True),
    "out": text,
    "given": names,
    "checkpoint_seconds": Number(grid=False),
    "eval.episodes": Number(0, 10_000, whole=True, grid=False),
    "eval.final_episodes": Number(1, 10**6, whole=True, grid=False, optional=True),
    "eval.against": Choice("policy", "optimal"),
    "eval.max_steps": replace(_ONE_SIZE, optional=True),
    "divergence.weight_factor": Number(open="low", grid=False, optional=True),
    "divergence.weight_norm": Number(open="low", grid=False, optional=True),
    "divergence.error_factor": Number(open="low", grid=False, optional=True),
    "algo.name": text,
    "algo.target": Choice("state", "sarsa", "expected", "greedy"),
    "algo.rule": Choice(
        *("semi_gradient", "residual", "naive_residual", "gtd2", "tdc", "tdrc", "htd"),
        *("proximal_gtd2", "streaming_tdrc", "lstd", "ordinary_sampling", "weighted_sampling"),
    ),
    "algo.error": Choice(*ERRORS),
    "algo.lam": _SHARE,
    "algo.n": Number(1, 1024, whole=True),
    "algo.cut": Choice("importance", "uncorrected", "retrace", "tree_backup", "action_dependent"),
    "algo.rho_clip": replace(_POSITIVE, optional=True),
    "algo.emphasis": flag,
    "algo.emphasis_beta": replace(_SHARE, optional=True),
    "algo.interest": text_or_numbers,
    "algo.aux": Choice("head", "network", "tangent"),
    "algo.curvature": flag,
    "algo.aux_lr_ratio": _RATE,
    "algo.beta": _RATE,
    "algo.rho_on_aux": flag,
    "algo.differential": flag,
    "algo.reward_lr_ratio": _RATE,
    "algo.episodic": flag,
    "algo.first_visit": flag,
    "algo.per_decision": flag,
    "algo.horizon": Number(1, 4096, whole=True),
    "algo.average": flag,
    "algo.average_from": _STEP,
    "algo.usage": flag,
    "algo.usage_kappa": _SHARE,
    "algo.usage_initial": _POSITIVE,
    "algo.behavior": Choice("epsilon_greedy", "softmax", "fixed"),
    "algo.policy": Choice("behavior", "greedy", "fixed"),
    "algo.epsilon": _SHARE,
    "algo.epsilon_start": _SHARE,
    "algo.temperature": _POSITIVE,
    "algo.temperature_start": _POSITIVE,
    "algo.explore_steps": _STEP,
    "algo.replay": Number(0, MAX_CAPACITY, whole=True),
    "algo.batch_size": Number(1, 65_536, whole=True),
    "algo.learning_starts": _STEP,
    "algo.target_every": _COUNT,
    "algo.double": flag,
    "algo.normalize": flag,
    "env.name": text,
    "env.gamma": Number(0, 1, optional=True),
    "env.time_limit": replace(_COUNT, optional=True),
    "env.policy": text_or_numbers,
    "env.file": text,
    "env.id": text,
    "env.action_mask": flag,
    "env.continuing": flag,
    "env.on_policy": flag,
    "env.end_prob": Number(0, 1),
    "env.states": _SIZE,
    "env.actions": _SIZE,
    "env.branching": _SIZE,
    "env.num_features": _SIZE,
    "env.mdp_seed": _COUNT,
    "features.name": Choice(
        *("own", "tabular", "inverted", "dependent", "tiles", "fourier", "aggregation", "scaled")
    ),
    "features.tilings": Number(1, 4096, whole=True),
    "features.tiles": _SIZE,
    "features.order": _COUNT,
    "features.bins": _SIZE,
    "features.low": Numbers(_ANY, optional=True),
    "features.high": Numbers(_ANY, optional=True),
    "features.nested_pixels": flag,
    "net.name": Choice("linear", "mlp", "conv", "averager", "spiral", "custom"),
    "net._target_": text,
    "net.initial": replace(_ANY, optional=True),
    "net.hidden": Numbers(_SIZE),
    "net.activation": Choice(*ACTIVATIONS),
    "net.layer_norm": flag,
    "net.sparsity": _DECAY,
    "net.channels": _SIZE,
    "net.kernel_size": _SIZE,
    "net.channels_first": flag,
    "net.anchors": _SIZE,
    "net.bandwidth": Number(),
    "optim.name": Choice(*OPTIMIZERS),
    "optim.lr": _RATE,
    "optim.decay_steps": _STEP,
    "optim.decay_to": _RATE,
    "optim.momentum": _DECAY,
    "optim.dampening": Number(0, 1),
    "optim.nesterov": flag,
    "optim.weight_decay": Number(),
    "optim.betas": Numbers(_DECAY, 2),
    "optim.eps": Number(open="low"),
    "optim.amsgrad": flag,
    "optim.decoupled_weight_decay": flag,
    "optim.lr_decay": Number(),
    "optim.initial_accumulator_value": Number(),
    "optim.alpha": _DECAY,
    "optim.centered": flag,
}


def makes_grid(key: str, value: Any) -> bool:
    check = KEYS.get(key)
    return isinstance(value, list) and isinstance(check, Number) and check.grid


def checked(config: dict[str, Any]) -> dict[str, Any]:
    """The config with each value in its proper type. `auto` passes, to be filled in later."""
    result = {}
    for key, value in config.items():
        custom = key.startswith("net.") and config.get("net.name") == "custom"
        if key.startswith("env.kwargs") or (custom and key != "net._target_") or value == AUTO:
            result[key] = value
        elif key not in KEYS:
            group = key.rpartition(".")[0]
            raise unknown("key", key, (k for k in KEYS if k.rpartition(".")[0] == group))
        elif makes_grid(key, value):
            result[key] = [KEYS[key](key, x) for x in value]
            if not value or None in value or len(set(value)) < len(value):
                raise InputError(f"{key}={value} must list at least one number, and none twice.")
        else:
            result[key] = KEYS[key](key, value)
    return result
