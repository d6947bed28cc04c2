"""Learning from rollouts: stretches of steps that are collected with fixed weights, learned from in
shuffled minibatches, and then dropped."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.agents.learners import GradientLearner, Outputs, Phase, Update
from torchtd.agents.source import Moment
from torchtd.engine.streams import uniforms
from torchtd.functional import Scalar, call_with
from torchtd.losses import Loss, cuts
from torchtd.losses.base import evaluated
from torchtd.losses.returns import lambda_returns
from torchtd.transition import Transition
from torchtd.trees import Tree, Write, tree_map


@dataclass(frozen=True)
class RolloutLearner(GradientLearner):
    """A learner that collects a rollout, and then learns from it.

    Its `phases` run at each step, and store that step. The phases in `learning` make one update
    from the stored steps.
    """

    learning: Sequence[Phase]

    def start(self, weights: Tree, example: Transition) -> Tree:
        return GradientLearner(self.outputs, (*self.phases, *self.learning)).start(weights, example)

    def learn(self, state: Tree, now: Moment) -> Tree:
        """Make one update from the stored rollout. Here `now.step` counts updates."""
        blank = Transition(now.step, now.step, now.step, now.step)  # The first phase replaces it.
        return GradientLearner(self.outputs, self.learning).update(state, blank, now.step < 0, now)


@dataclass(frozen=True)
class Steps:
    """A rollout that keeps its steps as they are. The rule bootstraps anew in each minibatch."""

    outputs: Outputs

    def columns(self, batch: Transition, tensors: Tree) -> Tree:
        return batch.flat()

    def batch(self, table: Tree, rows: Tensor, length: int) -> Transition:
        return Transition.of_flat(tree_map(lambda x: x[rows], table)).map_obs(self.outputs.encode)


@dataclass(frozen=True)
class Returns(Steps):
    """A rollout that also keeps the values of its steps, and computes λ-returns from them.

    A minibatch presents each step as one that terminates, with its λ-return as the reward. So a
    one-step rule moves the value towards that return.
    """

    lam: Scalar
    cut: cuts.Cut

    def columns(self, batch: Transition, tensors: Tree) -> Tree:
        loss, encoded = self.outputs.loss, batch.map_obs(self.outputs.encode)
        kept = (
            "obs",
            "action",
            "reward",
            "discount",
            "rho",
            "next_rho",
            "target_prob",
            "weight",
            "first",
        )
        found = {name: x for name, x in batch.tensors().items() if name in kept}
        return found | call_with(loss, tensors, self._values, loss, encoded)

    def batch(self, table: Tree, rows: Tensor, length: int) -> Transition:
        fields = tree_map(lambda x: x.unflatten(0, (length, -1)), table)
        bootstrap, value = fields.pop("bootstrap"), fields.pop("value", None)
        steps, target = Transition(**fields, next_obs=fields["obs"]), self.outputs.loss.target
        returns = lambda_returns(steps, bootstrap, value, self.lam, self.cut, target).flatten()[
            rows
        ]
        obs = self.outputs.encode(table["obs"][rows])
        action, weight = (table[k][rows] if k in table else None for k in ("action", "weight"))
        return Transition(
            obs, returns, torch.zeros_like(returns), obs, action=action, weight=weight
        )

    @torch.no_grad()
    def _values(self, loss: Loss, batch: Transition) -> Tree:
        if (known := batch.next_outputs) is None:
            found = {"bootstrap": loss.bootstrap(batch)}
        else:
            found = {"bootstrap": batch.discount * loss.target.next_value(known, known, batch)}
        if self.cut is not cuts.peng:
            outputs = evaluated(loss.value, batch.obs)
            found["value"] = loss.target.select(outputs, batch.action, len(outputs))
        return found


def without_bootstrap(loss: Loss) -> Loss:
    """A copy of the rule for steps that all terminate, so that compiled code never evaluates S′."""
    target = copy.copy(loss.target)
    vars(target)["next_value"] = lambda outputs, online, step: torch.zeros_like(step.reward)
    ending = copy.copy(loss)
    ending.target = target
    return ending


@dataclass(frozen=True)
class Collect(Phase):
    """Writes each step into a table of `length` steps of each environment."""

    rollout: Steps
    length: int

    def start(self, state: Tree, example: Transition) -> Tree:
        columns = self.rollout.columns(example, state["weights"])
        return {
            "rollout": tree_map(
                lambda x: torch.zeros_like(x[:1]).expand(self.length * len(x), *x.shape[1:]),
                columns,
            )
        }

    def __call__(self, update: Update) -> None:
        count, step = update.num_envs, update.now.step.long()
        rows = step % self.length * count + torch.arange(count, device=step.device)
        columns = self.rollout.columns(update.batch, update.tensors)
        update.state["rollout"] = tree_map(lambda x: Write(rows, x), columns)


@dataclass(frozen=True)
class Minibatch(Phase):
    """Draws one of the `count` minibatches of an epoch, which is a pass over the table."""

    rollout: Steps
    length: int
    count: int

    def __call__(self, update: Update) -> None:
        table, now = update.state["rollout"], update.now
        size = len(table["reward"]) // self.count
        rows = shuffled(now.context["seed"], now.step, self.count, size)
        update.batch = self.rollout.batch(table, rows, self.length)


def shuffled(seed: Tensor, update: Tensor, count: int, size: int) -> Tensor:
    """The `size` rows of one update. Over an epoch of `count` updates, each row comes once.

    Picture the rows as a grid with a line for each minibatch. Each column is rotated by a random
    amount, then each line, and so on. That permutes the rows, without the cost of sorting them all.
    """
    rounds = 3
    draws = uniforms(seed, update // count, "shuffle", rounds * (count + size)).view(rounds, -1)
    line, column = (update % count).long(), torch.arange(size, device=seed.device)
    for of_columns, of_lines in (x.split([size, count]) for x in draws):
        line = (line + (count * of_columns[column]).long()) % count
        column = (column + (size * of_lines[line]).long()) % size
    return line * size + column
