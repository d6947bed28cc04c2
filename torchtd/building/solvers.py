"""The rules that compute their weights directly, with no loss or optimizer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from torchtd.agents.learners import Learner, LeastSquaresLearner
from torchtd.agents.monte_carlo import ImportanceSampler
from torchtd.config.schema import Setting
from torchtd.keys import Defaults, Number
from torchtd.losses import LSTD, Needs, Online
from torchtd.resources import require_memory

if TYPE_CHECKING:
    from torchtd.building.problems import Problem


class Solver:
    """A rule that computes its weights directly.

    A built-in one is a direct subclass, and is found by its `rule_name`.
    """

    rule_name: ClassVar[str]
    theory: ClassVar[str | None] = None
    needs: ClassVar[Needs] = Needs(linear=True, samples=True)
    defaults: ClassVar[Defaults] = ()

    def unsuited(self, s: Setting, problem: "Problem") -> Iterator[str]:
        """Each reason why it cannot run this setting."""
        raise NotImplementedError

    def learner(self, online: Online, shape: tuple[int, ...]) -> Learner:
        """Build a run's learner. `online` has its λ and weighting, and `shape` is that of its
        features."""
        raise NotImplementedError


class LeastSquares(Solver):
    """LSTD(λ) for linear state values."""

    rule_name, theory = "lstd", "semi_gradient"
    defaults = (  # Its cost grows with the square of the features, so many tiles are too many.
        {"when": {"task": True, "coordinates": [5, 6]}, "set": {"features.name": "fourier"}},
        {"when": {"coordinates": [5, 6], "features.name": "fourier"}, "set": {"features.order": 1}},
    )

    def unsuited(self, s: Setting, problem: "Problem") -> Iterator[str]:
        a = s.algo
        if a.control:
            yield "lstd is for state values"
        others = (
            a.learns_average_reward,
            a.average,
            a.episodic,
            a.usage,
            a.normalize,
            a.has_target_network,
        )
        if a.cut != "importance" or a.n > 1 or a.replay or any(others):
            yield "LSTD combines only with algo.lam, algo.rho_clip and algo.emphasis"

    def learner(self, online: Online, shape: tuple[int, ...]) -> Learner:
        width = math.prod(shape)
        require_memory(64 * width**2, f"LSTD with {width:,} features")
        return LeastSquaresLearner(LSTD(width, online.lam), online)


@dataclass(frozen=True)
class _Sampling:
    """The keys and checks that ordinary and weighted importance sampling share.

    Args:
        first_visit: count only a state's first visit in each episode.
        per_decision: weight each reward only by the importance ratios up to that reward.
        horizon: how many rewards of a return are weighted per decision. Later ones take the ratios
            up to the episode's end.
    """

    first_visit: bool = True
    per_decision: bool = False
    horizon: Annotated[int, Number(1, 4096, whole=True)] = 16
    weighted: ClassVar[bool]
    defaults: ClassVar[Defaults] = (
        {"set": {"features.name": "tabular", "divergence.error_factor": None}},
    )

    def unsuited(self, s: Setting, problem: "Problem") -> Iterator[str]:
        a, outcomes = s.algo, problem.chain and problem.chain.outcomes
        if not outcomes or not outcomes.terminal.any() or outcomes.truncated.any():
            yield "it needs a finite prediction problem whose episodes terminate"
        if s.features.name != "tabular":
            yield "it is tabular by nature. For other approximators use algo=mc"
        others = (
            a.lam,
            a.rho_clip,
            a.emphasis,
            a.learns_average_reward,
            a.average,
            a.usage,
            a.replay,
            a.target_rate,
        )
        if a.n > 1 or s.num_envs > 1 or any(others):
            yield "it takes only algo.first_visit, algo.per_decision and algo.horizon"

    def learner(self, online: Online, shape: tuple[int, ...]) -> Learner:
        return ImportanceSampler(
            self.weighted, self.first_visit, self.per_decision * self.horizon + 1
        )


class OrdinarySampling(_Sampling, Solver):
    """Tabular Monte Carlo with ordinary importance sampling."""

    rule_name, weighted = "ordinary_sampling", False


class WeightedSampling(_Sampling, Solver):
    """Tabular Monte Carlo with weighted importance sampling."""

    rule_name, weighted = "weighted_sampling", True
