"""Fitted evaluation: the target policy's action values, learned from the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torchtd import losses, nets
from torchtd.errors import InputError, headline, unknown
from torchtd.exact.markov import discounted_sum
from torchtd.exact.mdp import Array
from torchtd.functional import trainable
from torchtd.offline.log import Log
from torchtd.transition import Transition

LOSSES: dict[str, Callable[..., losses.Loss]] = {
    "td": lambda value, aux, target: losses.SemiGradient(value, target=target),
    "rg_naive": lambda value, aux, target: losses.ResidualGradient(
        value, naive=True, target=target
    ),
    "gtd2": losses.GTD2,
    "tdc": losses.TDC,
    "tdrc": losses.TDRC,
}
NETS = ("tabular", "linear", "mlp", "conv")
_MOST_CELLS_BY_DEFAULT, _MOST_CELLS_TO_SOLVE = 1000, 4000
_ROWS_AT_ONCE = 2**14

type Values = Callable[[int, Array], Array]
"""From a fit's number and some of the log's rows to their action values."""


@dataclass(frozen=True)
class Fit:
    """How to fit. By default few, whole-numbered observations get a table, solved by LSTD, and
    others an MLP trained by TD.

    Attributes:
        loss: `lstd`, one of `LOSSES`, or a function `(value, aux, target=...) -> Loss`.
        net: one of `NETS`, or a class or function `(obs_shape, num_outputs) -> nn.Module`.
        obs_shape: the shape of an observation, if the network needs it unflattened.
        lr: Adam's first step size, which falls linearly to zero over `steps`.
        folds: for cross-fitting the doubly robust estimate.
        refits: on resampled episodes, for the fitted estimate's interval.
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
        for kind, name, known in (("loss", self.loss, [*LOSSES, "lstd"]), ("net", self.net, NETS)):
            if not callable(name) and name not in ("auto", *known):
                raise unknown(f"fit.{kind}", name, known)
        for name, least in (("steps", 1), ("batch_size", 1), ("folds", 2), ("refits", 2)):
            if not isinstance(count := getattr(self, name), int) or count < least:
                raise InputError(f"fit.{name} must be a whole number, at least {least}.")
        if self.lr is not None and not (isinstance(self.lr, int | float) and self.lr > 0):
            raise InputError("fit.lr must be a number above 0.")


class Steps:
    """The log's transitions. A truncated episode's last step has no S′, so it is not one.

    Attributes:
        states: each row's number among the distinct observations, for a table.
    """

    def __init__(self, log: Log, gamma: float, fit: Fit) -> None:
        assert log.obs is not None and log.action is not None and log.policy is not None
        self.log, self.obs, self.action, self.policy = log, log.obs, log.action, log.policy
        self.episode = log.spread(np.arange(len(log.lengths)))
        self.discount, self.after = np.full(len(log.reward), gamma), np.arange(len(log.reward)) + 1
        self.discount[log.ends], self.after[log.ends] = 0, log.ends
        usable = np.ones(len(log.reward), bool)
        usable[log.ends[~log.terminated]] = False
        self.rows = np.flatnonzero(usable)

        self.net, self.states = fit.net, None
        if fit.net == "tabular" or (fit.net == "auto" and not (self.obs % 1).any()):
            flat = self.obs[:, 0] if self.obs.shape[1] == 1 else self.obs
            states = np.unique(flat, axis=0 if flat.ndim > 1 else None, return_inverse=True)[1]
            cells = (states.max() + 1) * self.policy.shape[1]
            if fit.net == "tabular" or cells <= _MOST_CELLS_BY_DEFAULT:
                self.net, self.states = "tabular", states
        if self.net == "auto":
            self.net = "linear" if fit.loss == "lstd" else "mlp"
        self.solves = fit.loss == "lstd" or (fit.loss == "auto" and self.net in NETS[:2])
        if self.solves and self.net not in NETS[:2]:
            raise InputError("fit.loss=lstd needs fit.net=tabular or linear.")

    def inputs(self) -> Array:
        """State numbers for a table; else standardised observations, with a constant if linear."""
        if self.states is not None:
            return self.states[:, None]
        spread = self.obs.std(0)
        x = (self.obs - self.obs.mean(0)) / np.where(spread > 0, spread, 1)
        return np.column_stack([x, np.ones(len(x))]) if self.net == "linear" else x

    def chance_of_unseen(self) -> float:
        """In a table, the target policy's discounted chance of taking an action that was never
        logged in its state, as far as the logged transitions tell."""
        if self.states is None:
            return 0.0
        count, rows = self.states.max() + 1, self.rows
        state, action = self.states[rows], self.action[rows]
        visits = np.zeros((count, self.policy.shape[1]))
        np.add.at(visits, (state, action), 1)
        unseen = (self.policy * (visits == 0)[self.states]).sum(1)
        unseen = np.bincount(self.states, unseen) / np.bincount(self.states)
        onward = self.policy[rows, action] / visits[state, action] * self.discount[rows]
        chain = sparse.csr_array((onward, (state, self.states[self.after[rows]])), (count, count))
        # A hair of discount keeps the sum finite on a loop that the log never leaves.
        chances = discounted_sum((1 - 1e-9) * chain, unseen)
        return float(chances[self.states[self.log.starts]].mean())


def fit_values(steps: Steps, weights: Array, fit: Fit, seed: int) -> Values:
    """One fit for each row of `weights`, which says how much each episode counts."""
    if steps.solves:
        return _solve(steps, weights)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        try:
            return _train(steps, weights, fit)
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"Fitting failed. {headline(error)}") from error


def _solve(steps: Steps, weights: Array) -> Values:
    """LSTD(0) on sparse features of states and actions."""
    inputs, actions, rows = steps.inputs(), steps.policy.shape[1], steps.rows
    x: Any = sparse.csr_array(inputs)
    if steps.states is not None:
        x = sparse.eye_array(steps.states.max() + 1, format="csr")[steps.states]
    if x.shape[1] * actions > _MOST_CELLS_TO_SOLVE:
        raise InputError(f"LSTD is limited to {_MOST_CELLS_TO_SOLVE:,} weights. Try fit.loss=td.")

    def by_action(at: Array, shares: Array) -> Any:
        return sparse.hstack([x[at].multiply(p[:, None]) for p in shares.T], format="csr")

    after = steps.after[rows]
    taken = by_action(rows, np.eye(actions)[steps.action[rows]])
    change = taken - by_action(after, steps.discount[rows, None] * steps.policy[after])
    solutions = []
    for weight in weights:
        z = taken.multiply(weight[steps.episode[rows], None]).T.tocsr()
        w = np.linalg.lstsq((z @ change).toarray(), z @ steps.log.reward[rows], 1e-12)[0]
        solutions.append(w.reshape(actions, -1).T)
    return lambda member, at: x[at] @ solutions[member]


def _train(steps: Steps, weights: Array, fit: Fit) -> Values:
    """All the fits as one batch, on the same minibatches."""
    inputs = torch.from_numpy(steps.inputs())
    if steps.states is None:
        inputs = inputs.float().reshape(len(inputs), *fit.obs_shape or [-1])
    # Values in units of a typical return suit the networks' initial weights and the step size.
    gamma = steps.discount.max()
    scale = float(np.sqrt((steps.log.totals(gamma**steps.log.time * steps.log.reward) ** 2).mean()))
    scale = max(scale, float(steps.log.reward.std())) or 1.0

    def network() -> nn.Module:
        shape, actions = tuple(inputs.shape[1:]), steps.policy.shape[1]
        if callable(steps.net):
            return steps.net(obs_shape=shape, num_outputs=actions)
        if steps.net == "tabular":
            return nets.SparseLinear(int(inputs.max()) + 1, actions)
        deep = {"mlp": nets.MLP, "conv": nets.Conv}.get(steps.net)
        return deep(shape, actions, hidden=fit.hidden) if deep else nets.Linear(shape, actions)

    rule = fit.loss if callable(fit.loss) else LOSSES["td" if fit.loss == "auto" else fit.loss]
    members = [
        rule(network(), nets.zero_last_layer(network()), target=losses.Expected()) for _ in weights
    ]
    stacked, buffers = torch.func.stack_module_state(members)
    trained = [stacked[name] for name in trainable(members[0])]
    optimizer = torch.optim.Adam(trained, fit.lr or (0.02 if steps.net in NETS[:2] else 0.003))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, fit.steps)

    def objective(tensors: Any, weight: Tensor, batch: Transition) -> Tensor:
        return torch.func.functional_call(members[0], tensors, (batch._replace(weight=weight),))

    floats = partial(torch.tensor, dtype=torch.float32)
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
    def values(member: int, at: Array) -> Array:
        for name, parameter in members[member].named_parameters():
            parameter.copy_(stacked[name][member])
        value = members[member].value.eval()
        return scale * torch.cat([*map(value, inputs[at].split(_ROWS_AT_ONCE))]).double().numpy()

    return values
