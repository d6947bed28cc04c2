"""The trainer's own keys, with their types. Their defaults and meanings are in conf/config.yaml.

A part's keys are not here. They are its constructor's, and each group holds them as `options`.

`N` is the type of the numbers in which runs can differ and still share a batch. It is `float` in
a `Setting`, which decides what is built, and `Tensor` in a `Run`, which is one run of a batch.
While defaults are being filled in, a key that has none yet holds "auto".
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, cast

from torchtd import keys
from torchtd.config.files import GROUPS, target_of
from torchtd.config.flat import Config, nest
from torchtd.errors import InputError
from torchtd.keys import ANY_NUMBER, COUNT, POSITIVE, SHARE, SIZE, Check, Key, Number, Numbers

if TYPE_CHECKING:
    from torch import Tensor

type Setting = Keys[float]
type Run = Keys["Tensor"]
type Condition = Callable[["Facts"], object]


def key(check: Check | None = None, when: Condition | None = None, **changes: bool) -> Any:
    """Declare a field as one of the trainer's keys.

    Args:
        check: validates the value, in place of the check that its type implies.
        when: the condition under which the key has an effect, if it does not always.
        **changes: attributes of its `Key` to override, such as `grid=False`.
    """
    return field(metadata={"check": check, "when": when, "changes": changes})


@dataclass(frozen=True)
class Facts:
    """What decides whether a key has an effect.

    Attributes:
        acts: whether the run chooses its actions, and does not just follow a known process.
        finite: whether the problem is a finite MDP.
        aux: whether the rule has a second estimate h.
        optimizes: whether the rule is a loss.
        bounded: whether the features cover a region.
    """

    algo: "Algo[float]"
    optim: "Optim[float]"
    acts: bool
    finite: bool
    aux: bool
    optimizes: bool
    bounded: bool

    @property
    def soft(self) -> bool:
        return self.algo.control and self.algo.behavior == "softmax"

    @property
    def epsilon(self) -> bool:
        return self.algo.behavior == "epsilon_greedy" if self.algo.control else self.acts


@dataclass(frozen=True, kw_only=True)
class Group:
    """The keys of a group that names a part.

    Attributes:
        name: the group's option, such as `tdc` in `algo=tdc`.
        part: the name of its class or function.
        options: the values of the part's own keys.
    """

    name: str
    part: str = field(metadata={"derived": True})
    options: dict[str, Any] = field(metadata={"derived": True})


@dataclass(frozen=True, kw_only=True)
class Algo[N](Group):
    target: Literal["state", "sarsa", "expected", "greedy"]
    lam: N = key(SHARE)
    n: int = key(Number(1, 1024, whole=True))
    episodic: bool
    differential: bool
    centering: bool
    reward_lr_ratio: N = key(Number(), lambda x: x.algo.differential or x.algo.centering)
    rule: str
    aux: Literal["head", "network", "tangent"] = key(when=lambda x: x.aux and x.algo.heads == 1)
    aux_lr_ratio: N = key(Number(), lambda x: x.aux)
    aux_starts_at_zero: bool = key(when=lambda x: x.aux and x.algo.aux == "network")
    curvature: bool = key(when=lambda x: x.aux and x.algo.aux == "tangent")
    cut: Literal[
        "importance",
        "uncorrected",
        "retrace",
        "late_retrace",
        "tree_backup",
        "action_dependent",
        "peng",
    ] = key(when=lambda x: x.algo.lam or x.algo.n > 1)
    rho_clip: N | None = key(POSITIVE)
    emphasis: bool
    emphasis_beta: N | None = key(SHARE, lambda x: x.algo.emphasis)
    emphasis_steps: int = key(Number(0, 64, whole=True), lambda x: x.algo.emphasis)
    interest: str | list[float] | None = key(keys.text_or_numbers, lambda x: x.algo.emphasis)
    average: bool
    average_from: N = key(COUNT, lambda x: x.algo.average)
    usage: bool
    usage_kappa: N = key(SHARE, lambda x: x.algo.usage)
    usage_initial: N = key(POSITIVE, lambda x: x.algo.usage)
    behavior: Literal["epsilon_greedy", "softmax", "fixed"] = key(when=lambda x: x.algo.control)
    policy: Literal["behavior", "greedy", "fixed"] = key(when=lambda x: x.algo.control)
    epsilon: N = key(SHARE, lambda x: x.epsilon)
    epsilon_start: N = key(SHARE, lambda x: x.epsilon and x.algo.control and x.algo.explore_steps)
    temperature: N = key(POSITIVE, lambda x: x.soft)
    temperature_start: N = key(POSITIVE, lambda x: x.soft and x.algo.explore_steps)
    explore_steps: N = key(COUNT, lambda x: x.algo.control and x.algo.behavior != "fixed")
    replay: int = key(Number(0, 2**22, whole=True))
    batch_size: int = key(Number(1, 65_536, whole=True), lambda x: x.algo.replay)
    rollout: int = key(Number(0, 4096, whole=True), grid=False)
    epochs: int = key(Number(1, 1024, whole=True), lambda x: x.algo.rollout)
    minibatches: int = key(SIZE, lambda x: x.algo.rollout)
    learning_starts: N = key(COUNT, lambda x: x.optimizes)
    target_every: int = key(COUNT)
    target_rate: N | None = key(Number(0, 1, open="low"))
    ridge: N = key(Number(), lambda x: x.optimizes)
    heads: int = key(Number(1, 64, whole=True))
    double: bool
    normalize: bool
    scale_by: Literal["returns", "rewards"] = key(when=lambda x: x.algo.normalize)

    @property
    def control(self) -> bool:
        """Whether the run learns action values."""
        return self.target != "state"

    @property
    def has_target_network(self) -> bool:
        return bool(self.target_every or self.target_rate)

    @property
    def learns_average_reward(self) -> bool:
        return self.differential or self.centering


@dataclass(frozen=True, kw_only=True)
class Env[N](Group):
    gamma: N | None = key(SHARE, batched=False)
    time_limit: int | None = key(COUNT, lambda x: x.acts)
    policy: str | list[float] | None = key(
        keys.text_or_numbers,
        lambda x: not x.finite and (x.algo.policy == "fixed" or not x.algo.control),
    )


@dataclass(frozen=True, kw_only=True)
class Features(Group):
    low: list[float] | None = key(Numbers(ANY_NUMBER), lambda x: x.bounded)
    high: list[float] | None = key(Numbers(ANY_NUMBER), lambda x: x.bounded)
    sparse: bool


@dataclass(frozen=True, kw_only=True)
class Optim[N](Group):
    lr: N = key(Number(), lambda x: x.optimizes)
    decay_steps: N = key(COUNT, lambda x: x.optimizes)
    decay_to: N = key(Number(), lambda x: x.optimizes and x.optim.decay_steps)
    clip_norm: N | None = key(POSITIVE, lambda x: x.optimizes)


def _plays(x: Facts) -> bool:
    return x.algo.control and not x.finite


@dataclass(frozen=True, kw_only=True)
class Eval:
    episodes: int = key(Number(0, 10_000, whole=True), _plays, grid=False)
    final_episodes: int | None = key(Number(1, 10**6, whole=True), _plays, grid=False)
    against: Literal["policy", "optimal"] = key(when=lambda x: x.algo.control and x.finite)
    playout_seconds: float = key(Number(), lambda x: x.acts and not x.algo.control, grid=False)
    max_steps: int | None = key(SIZE, lambda x: x.algo.control, grid=False)


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    every: int = key(COUNT, grid=False)
    seeds: int = key(SIZE, grid=False)
    pictures: bool


@dataclass(frozen=True, kw_only=True)
class Divergence:
    weight_factor: float | None = key(POSITIVE, grid=False)
    weight_norm: float | None = key(POSITIVE, grid=False)
    error_factor: float | None = key(POSITIVE, grid=False)


def _first_seed(name: str, value: Any) -> Any:
    if isinstance(value, list):
        raise InputError("seed is the first seed. For several, give num_seeds.")
    return COUNT(name, value)


@dataclass(frozen=True, kw_only=True, eq=False)
class Keys[N]:
    """A value for every key: one point of a grid.

    Attributes:
        config: the whole job's config, in which the grid's keys still hold their lists.
        params: this setting's values of the grid's keys.
        varying: `params`, and this setting's values of keys whose defaults differ between settings.
    """

    steps: int | None = key(SIZE, grid=False)
    episodes: int | None = key(SIZE, grid=False)
    eval_every: int = key(SIZE, grid=False)
    eval_per_decade: int | None = key(Number(1, 1000, whole=True), grid=False)
    metrics: list[str] | None = key(keys.names)
    seed: int = key(_first_seed, grid=False)
    num_seeds: int = key(SIZE, grid=False)
    num_envs: int = key(Number(1, 65_536, whole=True), grid=False)
    updates: Literal["sampled", "expected"]
    device: Literal["cpu", "cuda"]
    dtype: Literal["float32", "float64"]
    engine: Literal["eager", "compiled"]
    workers: int = key(Number(1, 4096, whole=True), grid=False)
    chunk_runs: int | None = key(SIZE, grid=False)
    block_runs: int | None = key(SIZE, grid=False)
    out: str | None
    checkpoint_seconds: float = key(Number(), grid=False)
    eval: Eval
    diagnostics: Diagnostics
    divergence: Divergence
    algo: Algo[N]
    env: Env[N]
    features: Features
    net: Group
    optim: Optim[N]
    config: Config = field(metadata={"derived": True})
    params: Config = field(metadata={"derived": True})
    varying: Config = field(metadata={"derived": True})

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)

    @property
    def unit(self) -> str:
        """What the budget counts."""
        return "episodes" if self.episodes else "steps"

    @property
    def batch_rows(self) -> int:
        """The steps that one sampled update learns from."""
        if self.algo.rollout:
            return self.algo.rollout * self.num_envs // self.algo.minibatches
        return self.algo.batch_size if self.algo.replay else self.num_envs

    @property
    def expected(self) -> bool:
        return self.updates == "expected"

    def __getitem__(self, name: str) -> Any:
        """The value of a key by its dotted name, for code that gets the name from a config."""
        return self.varying[name] if name in self.varying else self.config[name]

    def with_values[M](self, values: Mapping[str, M], params: Config | None = None) -> "Keys[M]":
        """A copy in which these keys of the groups have other values."""
        changes: dict[str, Any] = {"varying": {**self.varying, **values}}
        for name, own in nest(dict(values)).items():
            group = getattr(self, name)
            if not isinstance(own, dict):
                changes[name] = own
                continue
            options = {k: own.pop(k) for k in [*own] if f"{name}.{k}" not in trainer_keys()}
            changes[name] = _changed(group, own)
            if options:
                vars(changes[name])["options"] = group.options | options
        return cast("Keys[M]", _changed(self, changes | {"params": params or self.params}))


_GROUP_TYPES: dict[str, Any] = {
    "eval": Eval,
    "diagnostics": Diagnostics,
    "divergence": Divergence,
    **dict(zip(GROUPS, (Algo, Env, Group, Features, Optim), strict=True)),
}


def _changed[T](original: T, changes: dict[str, Any]) -> T:
    """`dataclasses.replace`, but quick enough for a grid of 100,000."""
    result = copy.copy(original)
    vars(result).update(changes)
    return result


@cache
def _fields() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for prefix, kind in (("", Keys), *((f"{g}.", x) for g, x in _GROUP_TYPES.items())):
        own = (x for x in fields(kind) if not x.metadata.get("derived"))
        found |= {prefix + x.name: x for x in own if prefix + x.name not in _GROUP_TYPES}
    return found


@cache
def trainer_keys() -> dict[str, Key]:
    found = {}
    for name, each in _fields().items():
        found[name] = Key.of(each.type)
        if check := each.metadata.get("check"):
            number = isinstance(check, Number)
            found[name] = replace(found[name], check=check, grid=number, batched=is_tensor(name))
        found[name] = replace(found[name], **each.metadata.get("changes", {}))
    return found


def is_tensor(name: str) -> bool:
    """Whether one of the trainer's keys is a tensor in a `Run`."""
    return keys.takes_tensors(_fields()[name].type)


def has_effect(name: str, facts: Facts) -> bool:
    when = _fields()[name].metadata.get("when") if name in _fields() else None
    return bool(when(facts)) if when else True


def typed(config: Config) -> Setting:
    """The config's keys as attributes. Those that list a grid still hold their lists."""
    found: dict[str, Any] = {name: config[name] for name in _fields() if "." not in name}
    nested = nest(config)
    for group, kind in _GROUP_TYPES.items():
        own = {k: x for k, x in nested[group].items() if f"{group}.{k}" in _fields()}
        if group in GROUPS:
            options = {k: x for k, x in nested[group].items() if k not in (*own, "_target_")}
            own |= {"part": target_of(config, group), "options": options}
        found[group] = kind(**own)
    return Keys(**found, config=config, params={}, varying={})
