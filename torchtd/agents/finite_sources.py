"""Experience of a finite MDP's fixed policies: sampled, or all of it at once."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtd.agents.source import Moment, Values
from torchtd.arrays import Array
from torchtd.envs.sampling import Categorical, column, lookup, start_states
from torchtd.exact import Chain
from torchtd.losses import Loss, Trace
from torchtd.losses.cuts import Cut
from torchtd.transition import Successor, Transition
from torchtd.trees import Tree, choose


class Sampled:
    """A source that samples the steps of the behaviour policy.

    A run may bring its own features, as `context["features"]`.

    Args:
        second: also draw an independent successor, for the residual gradient.
        first: mark each episode's first step, even if the discount would show it.
    """

    def __init__(self, chain: Chain, features: Tensor, second: bool, first: bool = False) -> None:
        o, mdp = chain.outcomes, chain.mdp
        ends = o.terminal | o.truncated
        columns = {
            "state": o.next_state,
            "reward": o.reward,
            "discount": chain.discount,
            "rho": chain.rho,
            "target_prob": chain.target_prob,
            "ended": ends,
        }
        self.features, self.episodic = features, bool(ends.any())
        self.marks_first = bool(o.truncated.any()) or (first and self.episodic)
        self.outcomes = Categorical(o.state, chain.prob, columns, features)
        self.starts = start_states(mdp.start, features)
        self.interest = column(mdp.interest, features)
        self.draws = {"env": 1, "reset": 1, "second": int(second)}

    def start(self, now: Moment, values: Values) -> Tree:
        uniform = now.noise["reset"][0]
        at = self.starts.draw(torch.zeros_like(uniform), uniform)["state"]
        state = {"at": at, "obs": lookup(now.context.get("features", self.features), at)}
        return state | ({"first": torch.ones_like(at)} if self.marks_first else {})

    def step(self, state: Tree, now: Moment, values: Values) -> tuple[Transition, Tensor, Tree]:
        features = now.context.get("features", self.features)

        def draw(purpose: str) -> tuple[Successor, dict[str, Tensor]]:
            drawn = self.outcomes.draw(state["at"], now.noise[purpose][0])
            fields = drawn["reward"], drawn["discount"], lookup(features, drawn["state"])
            return Successor(*(x[None] for x in (*fields, drawn["rho"]))), drawn

        successor, drawn = draw("env")
        batch = Transition(
            state["obs"][None],
            *successor[:4],
            target_prob=drawn["target_prob"][None],
            interest=lookup(self.interest, state["at"])[None],
            first=state["first"][None] if self.marks_first else None,
            second=draw("second")[0] if self.draws["second"] else None,
        )
        ended, onward = drawn["ended"] > 0, {"at": drawn["state"], "obs": successor.next_obs[0]}
        if self.marks_first:
            onward["first"] = torch.zeros_like(drawn["state"])
        if self.episodic:
            onward = choose(ended, self.start(now, values), onward)
        return batch, ended, onward


class Sweep:
    """Every transition in one batch, weighted so that the mean update is the expected one.

    Args:
        weighting: how much each state counts.
        second: pair each outcome with every other of its state, for the residual gradient.
        numbered: observe the states' numbers in place of their features, for `ByState` networks.
    """

    def __init__(
        self, chain: Chain, features: Tensor, weighting: Array, second: bool, numbered: bool
    ) -> None:
        self.chain, self.features, self.weighting = chain, features, weighting
        self.numbered = numbered
        self.draws: dict[str, int] = {}
        rows, *others = self.rows(chain, second)
        prob = chain.prob[rows] * (chain.prob[others[0]] if second else 1)
        self.state = torch.as_tensor(chain.outcomes.state[rows], device=features.device)
        self.share = features.new_tensor(len(rows) * prob)
        self.weight = self.share * features.new_tensor(weighting)[self.state]
        self.successors = [
            Successor(
                features.new_tensor(chain.outcomes.reward[i]),
                features.new_tensor(chain.discount[i]),
                torch.as_tensor(chain.outcomes.next_state[i], device=features.device),
                features.new_tensor(chain.rho[i]),
            )
            for i in (rows, *others)
        ]

    @staticmethod
    def rows(chain: Chain, second: bool) -> list[Array]:
        """For each row of the batch, the index of its outcome in the chain.

        With `second`, another array has the index of the outcome that the row is paired with.
        """
        state = chain.outcomes.state
        if not second:
            return [np.arange(len(state))]
        partners = np.bincount(state)[state]
        rows = np.repeat(np.arange(len(state)), partners)
        rank = np.arange(len(rows)) - (partners.cumsum() - partners)[rows]
        return [rows, np.searchsorted(state, state[rows]) + rank]

    def start(self, now: Moment, values: Values) -> Tree:
        return {}

    def step(self, state: Tree, now: Moment, values: Values) -> tuple[Transition, Tensor, Tree]:
        features = now.context.get("features", self.features)
        first, *others = self.successors
        second = others[0] if others else None
        batch = Transition(self.state, *first[:4], weight=self.weight, second=second)
        if not self.numbered:
            batch = batch.map_obs(lambda states: features[states])
        return batch, now.step >= 0, state

    def trace(self, lam: float, cut: Cut, steps: int | None, coefficients: Array) -> "SweepTrace":
        """The expected eligibility trace, which looks back over `steps` steps, or all if that is
        None.

        `coefficients` holds each outcome's c, the factor by which it shrinks the trace besides the
        discount.
        """
        chain, kernels = self.chain, {}
        for name, c in (("value", coefficients), ("behavior_aux", lam)):
            back = chain.matrix(c * chain.carry).T.toarray()
            identity = total = np.eye(len(back))
            for _ in range((steps or 1) - 1):
                total = identity + back @ total
            total = total if steps else np.linalg.inv(identity - back)
            kernels[name] = self.features.new_tensor(total * self.weighting)
        first_rows = torch.searchsorted(
            self.state, torch.arange(len(back), device=self.state.device)
        )
        return SweepTrace(lam, cut, sweep=self, kernels=kernels, first_rows=first_rows)


@dataclass(frozen=True)
class SweepTrace(Trace):
    """The expected eligibility trace of a sweep.

    With the weights held still, it is a linear map of the outputs in all the states, so nothing
    needs to be carried from step to step.

    Attributes:
        kernels: the matrix of that map, by the name of the trace.
        first_rows: for each state, the first row of the sweep's batch that starts in it.
    """

    sweep: Sweep = field(kw_only=True)
    kernels: dict[str, Tensor] = field(kw_only=True)
    first_rows: Tensor = field(kw_only=True)

    def initial_state(self, loss: Loss, batch: Transition) -> Tree:
        return {}

    def advance(self, state: Tree, batch: Transition, loss: Loss) -> tuple[Any, Tree]:
        return self, state

    def present(self, name: str, output: Tensor) -> Tensor:
        return output

    def __call__(self, name: str, output: Tensor) -> Tensor:
        by_state = self.kernels.get(name, self.kernels["value"]) @ output[self.first_rows]
        return self.sweep.share * by_state[self.sweep.state]
