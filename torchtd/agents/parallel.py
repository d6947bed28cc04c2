"""Many environments as one source of experience."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from torchtd.agents.source import Moment, Source, Values
from torchtd.agents.worlds import External
from torchtd.engine import over_runs
from torchtd.transition import Transition
from torchtd.trees import Tree, tree_map


@dataclass(frozen=True)
class Parallel:
    """`count` copies of a source, each with a state and random numbers of its own.

    A step's batch has a row for each copy. The first copy draws the same random numbers that the
    source would draw on its own.
    """

    source: Source
    count: int

    @property
    def draws(self) -> dict[str, int]:
        return {purpose: self.count * each for purpose, each in self.source.draws.items()}

    def start(self, now: Moment, values: Values) -> Tree:
        return self._each(lambda _, own: self.source.start(own, values), {}, now)

    def step(self, state: Tree, now: Moment, values: Values) -> tuple[Transition, Tensor, Tree]:
        def one(state: Tree, own: Moment) -> Tree:
            batch, ended, state = self.source.step(state, own, values)
            return {
                "fields": tree_map(lambda x: x[0], batch.flat()),
                "ended": ended,
                "state": state,
            }

        found = self._each(one, state, now)
        return Transition.of_flat(found["fields"]), found["ended"], found["state"]

    def _each(self, function: Callable[[Tree, Moment], Tree], state: Tree, now: Moment) -> Tree:
        purposes = [purpose for purpose, count in self.source.draws.items() if count]
        noise = {purpose: now.noise[purpose].reshape(self.count, -1) for purpose in purposes}
        reports = {name: now.context[name] for name in External.reports if name in now.context}

        def one(state: Tree, noise: Tree, reports: Tree) -> Tree:
            return function(state, Moment(now.step, now.context | reports, noise))

        return over_runs(one, state, noise, reports)
