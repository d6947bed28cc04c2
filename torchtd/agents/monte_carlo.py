"""Tabular Monte Carlo prediction by importance sampling (Sutton & Barto, chapter 5)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchtd.agents.learners import Read
from torchtd.agents.source import Moment
from torchtd.tally import Tally
from torchtd.transition import Transition
from torchtd.trees import Tree, choose


@dataclass(frozen=True)
class ImportanceSampler:
    """Averages each state's returns, from one-hot observations and without storing episodes.

    A return is split into `parts`. Each of its first `parts − 1` rewards is a part of its own, and
    is weighted only by the ratios up to that reward, which is per-decision sampling. The remaining
    rewards make the last part, which is weighted by all the ratios. So `parts=1` gives the plain
    estimators.

    The visits of the unfinished episode wait in tables of shape `[states, parts]`. A visit enters
    the first column, and moves one column on with each step until it reaches the last.

    Attributes:
        weighted: divide by the sum of the weights, and not by the number of visits.
        first_visit: count only a state's first visit in each episode.
    """

    weighted: bool
    first_visit: bool
    parts: int = 1

    @property
    def draws(self) -> dict[str, int]:
        return {}

    def start(self, weights: Tree, example: Transition) -> Tree:
        episode = self._new_episode(example)
        finished = {"returns": episode["returns"], "visits": episode["visits"]}
        return {"weights": {}, "episode": episode, "finished": finished}

    def values(self, state: Tree, now: Moment, obs: Tensor) -> Tensor:
        return obs.new_zeros(len(obs), 1)  # A fixed policy never reads them.

    def update(self, state: Tree, batch: Transition, ended: Tensor, now: Moment) -> Tree:
        assert batch.rho is not None
        episode, visit = state["episode"], batch.obs[0].double()
        if self.first_visit:
            visit = visit * (episode["visits"] == 0)
        log_weight, discount = self._move_on(episode["log_weight"], episode["discount"], visit, 1)
        rest = self._move_on(episode["log_weight"], episode["rest"], visit, 0).mean
        log_weight = log_weight + batch.rho.double().log()

        paid = discount * batch.reward
        last = torch.arange(self.parts, device=paid.device) == self.parts - 1
        rest = torch.where(last, rest + paid, 0)
        returns = Tally(**episode["returns"])
        if self.parts > 1:
            returns = returns.merge(Tally(torch.where(last, -torch.inf, log_weight), paid))
        episode = {
            "log_weight": log_weight,
            "discount": discount * batch.discount,
            "rest": rest,
            "returns": returns._asdict(),
            "visits": episode["visits"] + visit,
        }

        # If the episode ends here, a recent visit has parts that it never reached. Each of those
        # counts as a reward of 0.
        whole = Tally(torch.where(last, log_weight, -torch.inf), rest)
        returns = returns.merge(whole) if self.parts > 1 else whole
        if self.parts > 1:
            younger = log_weight.logcumsumexp(1).roll(1, 1)
            first = torch.arange(self.parts, device=paid.device) == 0
            returns = returns.merge(Tally(torch.where(first, -torch.inf, younger), 0 * rest))
        finished = {
            "returns": Tally(**state["finished"]["returns"]).merge(returns)._asdict(),
            "visits": state["finished"]["visits"] + episode["visits"],
        }
        return {
            "weights": {},
            "episode": choose(ended, self._new_episode(batch), episode),
            "finished": choose(ended, finished, state["finished"]),
        }

    def estimate(self, read: Read) -> Tree:
        """Each state's estimated value, which is 0 until the state has a return with some
        weight."""
        branch = read("finished")
        returns, visits = Tally(**branch["returns"]), branch["visits"].unsqueeze(-1)
        parts = returns.mean if self.weighted else returns.ordinary(visits)
        return {"value.weight": parts.sum(-1).unsqueeze(-2)}

    def _new_episode(self, batch: Transition) -> Tree:
        zeros = batch.obs.new_zeros(batch.obs.shape[1], self.parts, dtype=torch.float64)
        nothing = Tally(zeros - torch.inf, zeros)
        tables = {"log_weight": nothing.log_weight, "discount": zeros, "rest": zeros}
        return tables | {"returns": nothing._asdict(), "visits": zeros[:, 0]}

    def _move_on(self, log_weight: Tensor, mean: Tensor, visit: Tensor, start: float) -> Tally:
        """Each column moves one to the right, the last two merge, and `visit` enters the first."""
        visit = visit[:, None]
        new = Tally(torch.where(visit > 0, 0 * visit, -torch.inf), torch.full_like(visit, start))
        if self.parts == 1 and self.first_visit:  # There is then only one visit to a column.
            return Tally(new.log_weight.maximum(log_weight), new.mean.where(visit > 0, mean))
        log_weight, mean = (
            torch.cat([new.log_weight, log_weight], 1),
            torch.cat([new.mean, mean], 1),
        )
        last = Tally(log_weight[:, -2:-1], mean[:, -2:-1]).merge(
            Tally(log_weight[:, -1:], mean[:, -1:])
        )
        return Tally(
            torch.cat([log_weight[:, :-2], last[0]], 1), torch.cat([mean[:, :-2], last[1]], 1)
        )
