"""Fitted evaluation: the target policy's action values, learned from the log."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torchtd import losses, nets
from torchtd.arrays import Array
from torchtd.config.files import option_keys, options
from torchtd.errors import InputError, headline, unknown
from torchtd.functional import call_with, evaluating, trainable
from torchtd.losses import least_squares
from torchtd.losses.catalog import named_rules
from torchtd.offline.log import Log
from torchtd.offline.steps import Steps
from torchtd.offline.tabular import TabularModel
from torchtd.parts import Part
from torchtd.transition import Transition

NETS = ("tabular", "linear", "mlp", "conv")
_MOST_WEIGHTS_TO_SOLVE = 4000
_ROWS_AT_ONCE = 2**14

type Values = Callable[[int, Array], Array]
"""From a fit's number and some of the log's rows to their action values."""


@dataclass(frozen=True)
class Fit:
    """How `evaluate` learns the target policy's action values from the log.

    By default it uses a table, solved exactly, if the states are numbered or nearly all
    observations recur. Otherwise it trains an MLP by TD.

    Attributes:
        loss: `lstd`, the name of an algorithm that is only a rule, such as `td` or `tdrc`, a `Loss`
            class, or a function `(value, aux, target=...) -> Loss`.
        net: `tabular`, `linear`, `mlp` or `conv`, or a class or function `(obs_shape, num_outputs)
            -> nn.Module`.
        hidden: the `hidden` sizes of an `mlp` or `conv` network.
        obs_shape: the shape of an observation, if the network needs it unflattened.
        steps: the number of updates, if the values are trained and not solved for.
        batch_size: the number of transitions in each update.
        lr: Adam's first step size, which falls linearly to zero over `steps`. By default it is 0.02
            for `tabular` and `linear`, and otherwise 0.003.
        folds: the number of groups into which the doubly robust estimate divides the episodes. Each
            group uses values that were fitted on the others.
        refits: the number of further fits, on randomly reweighted episodes. Their spread gives the
            fitted estimate its interval.
    """

    loss: str | Callable[..., losses.Loss] = "auto"
    net: str | Callable[..., nn.Module] = "auto"
    hidden: Sequence[int] = (64, 64)
    obs_shape: Sequence[int] | None = None
    steps: int = 2000
    batch_size: int = 128
    lr: float | None = None
    folds: int = 4
    refits: int = 15

    def __post_init__(self) -> None:
        for kind, name, known in (
            ("loss", self.loss, [*_rules(), "lstd"]),
            ("net", self.net, NETS),
        ):
            if not callable(name) and name not in ("auto", *known):
                raise unknown(f"fit.{kind}", name, known)
        for name, least in (("steps", 1), ("batch_size", 1), ("folds", 2), ("refits", 2)):
            if not isinstance(count := getattr(self, name), int) or count < least:
                raise InputError(f"fit.{name} must be a whole number, at least {least}.")
        if self.lr is not None and not (isinstance(self.lr, int | float) and self.lr > 0):
            raise InputError("fit.lr must be a number above 0.")


@cache
def _rules() -> dict[str, Callable[..., losses.Loss]]:
    """The algorithms that are a rule and nothing more, by name."""
    files = {name: option_keys("algo", name) for name in options("algo")}
    plain = {k: x for k, x in files.items() if x.keys() <= {"algo.name", "algo.rule"}}
    rules = {
        name: named_rules().get(x.get("algo.rule", "semi_gradient")) for name, x in plain.items()
    }
    return {name: rule for name, rule in rules.items() if rule}


class Design:
    """What `fit` means for one log: the network, its inputs, and whether to solve or train."""

    def __init__(self, log: Log, gamma: float, fit: Fit) -> None:
        # A user's network, or one for images, has no place for one more input.
        self.steps = Steps(
            log, gamma, may_add_time=fit.net in ("auto", *NETS[:3]) and not fit.obs_shape
        )
        self.net = fit.net
        if fit.net == "auto" and self.steps.suit_a_table():
            self.net = "tabular"
        elif fit.net == "auto":
            self.net = "linear" if fit.loss == "lstd" else "mlp"
        self.solves = fit.loss == "lstd" or (fit.loss == "auto" and self.net in NETS[:2])
        if self.solves and self.net not in NETS[:2]:
            raise InputError("fit.loss=lstd needs fit.net=tabular or linear.")

    def inputs(self) -> Array:
        """State numbers for a table; else standardised observations, with a constant if linear."""
        if self.net == "tabular":
            return self.steps.states[:, None]
        obs = self.steps.obs
        spread = obs.std(0)
        x = (obs - obs.mean(0)) / np.where(spread > 0, spread, 1)
        return np.column_stack([x, np.ones(len(x))]) if self.net == "linear" else x


def fit_values(design: Design, weights: Array, fit: Fit, seed: int) -> Values:
    """One fit for each row of `weights`, which says how much each episode counts."""
    if design.solves and design.net == "tabular":
        model = TabularModel(design.steps)
        tables = [model.action_values(weight) for weight in weights]
        return lambda member, at: tables[member][design.steps.states[at]]
    if design.solves:
        return _solve(design, weights)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        try:
            return _train(design, weights, fit)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"Fitting failed. {headline(error)}") from error


def _solve(design: Design, weights: Array) -> Values:
    """LSTD(0), with one copy of the features for each action."""
    steps, x = design.steps, sparse.csr_array(design.inputs())
    actions, rows = steps.policy.shape[1], steps.rows
    if x.shape[1] * actions > _MOST_WEIGHTS_TO_SOLVE:
        raise InputError(f"LSTD is limited to {_MOST_WEIGHTS_TO_SOLVE:,} weights. Try fit.loss=td.")

    def by_action(at: Array, shares: Array) -> Any:
        return sparse.hstack([x[at].multiply(p[:, None]) for p in shares.T], format="csr")

    after = steps.after[rows]
    taken = by_action(rows, np.eye(actions)[steps.action[rows]])
    change = taken - by_action(after, steps.discount[rows, None] * steps.policy[after])
    solutions = []
    for weight in weights:
        z = taken.multiply(weight[steps.episode[rows], None]).tocsc()
        a, b = least_squares.sums(z, change, steps.log.reward[rows])
        w = least_squares.solution(torch.from_numpy(a.toarray()), torch.from_numpy(b), 1e-12)
        solutions.append(w.numpy().reshape(actions, -1).T)
    return lambda member, at: x[at] @ solutions[member]


def _train(design: Design, weights: Array, fit: Fit) -> Values:
    """Train all the fits together as one batch, on the same minibatches."""
    steps, net, dtype = design.steps, design.net, torch.get_default_dtype()
    inputs = torch.from_numpy(design.inputs())
    if net != "tabular":
        inputs = inputs.to(dtype).reshape(len(inputs), *fit.obs_shape or [-1])
    # Values in units of a typical return suit the networks' initial weights and the step size.
    gamma = steps.discount.max()
    scale = float(np.sqrt((steps.log.totals(gamma**steps.log.time * steps.log.reward) ** 2).mean()))
    scale = max(scale, float(steps.log.reward.std())) or 1.0

    def network() -> nn.Module:
        shape, actions = tuple(inputs.shape[1:]), steps.policy.shape[1]
        if callable(net):
            return net(obs_shape=shape, num_outputs=actions)
        if net == "tabular":
            return nets.SparseLinear(int(inputs.max()) + 1, actions)
        deep = {"mlp": nets.MLP, "conv": nets.Conv}.get(net)
        return deep(shape, actions, hidden=fit.hidden) if deep else nets.Linear(shape, actions)

    def member() -> losses.Loss:
        value, aux = network(), nets.zero_last_layer(network())
        rule: Any = (
            fit.loss if callable(fit.loss) else _rules()["td" if fit.loss == "auto" else fit.loss]
        )
        is_class = inspect.isclass(rule)
        if is_class and "aux" not in Part("fit.loss", rule).parameters:
            return rule(value, target=losses.Expected())
        return rule(value, aux, target=losses.Expected())

    members = [member() for _ in weights]
    stacked, buffers = torch.func.stack_module_state(members)
    loss = members[0]  # Its code runs every fit, on that fit's parameters and buffers.
    trained = [stacked[name] for name in trainable(loss)]
    optimizer = torch.optim.Adam(trained, fit.lr or (0.02 if net in NETS[:2] else 0.003))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, fit.steps)

    def objective(tensors: Any, weight: Tensor, batch: Transition) -> Tensor:
        return call_with(loss, tensors, loss, batch._replace(weight=weight))

    floats = partial(torch.tensor, dtype=dtype)
    for _ in range(fit.steps):
        at = steps.rows[torch.randint(len(steps.rows), (fit.batch_size,)).numpy()]
        batch = Transition(
            inputs[at],
            floats(steps.log.reward[at] / scale),
            floats(steps.discount[at]),
            inputs[steps.after[at]],
            action=torch.from_numpy(steps.action[at]),
            next_policy=floats(steps.policy[steps.after[at]]),
        )
        each = torch.func.vmap(partial(objective, batch=batch), randomness="different")
        optimizer.zero_grad()
        each(stacked | buffers, floats(weights[:, steps.episode[at]])).sum().backward()
        optimizer.step()
        schedule.step()

    @torch.no_grad()
    def values(index: int, at: Array) -> Array:
        tensors = {name: x[index] for name, x in (stacked | buffers).items()}
        slabs = inputs[at].split(_ROWS_AT_ONCE)
        with evaluating(loss):
            q = torch.cat([call_with(loss, tensors, loss.value, slab) for slab in slabs])
        return scale * q.double().numpy()

    return values
