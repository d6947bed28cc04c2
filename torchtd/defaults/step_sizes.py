"""Default step sizes of plain SGD, which follow the size of one sampled update."""

import math
from functools import cached_property

import numpy as np

from torchtd.building import choices
from torchtd.building.optimizers import is_sgd
from torchtd.building.problems import LONGEST_EPISODE
from torchtd.building.rules import Rule
from torchtd.building.theory import method_of
from torchtd.building.weighting import make_trace
from torchtd.config.flat import Config
from torchtd.config.schema import Setting
from torchtd.errors import InputError
from torchtd.exact import Chain
from torchtd.exact.expected_update import expected_update
from torchtd.keys import AUTO, is_number

_LONGEST_OVER_MEAN = 8
"""A long episode's length, as a multiple of the mean. Lengths are roughly geometric, so about one
episode in 3,000 is longer."""

_MARGIN, _MOST_OPERATIONS = 4, 1e7

_NETWORK_GRADIENT = 10
"""About the squared norm of a new network's gradient, which takes the place of x·x."""


class StepSizes:
    """Finds default step sizes for the settings that share a problem and its features."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.representation = rule, rule.representation
        self.problem = self.representation.problem
        self.squared_norm = self.representation.squared_norm() or 1
        self._limits: dict[str, float] = {}

    def of(self, s: Setting, tuned: Config) -> Config:
        """The defaults of `optim.lr` and `algo.aux_lr_ratio`, given what is `tuned`."""
        ratio = tuned["algo.aux_lr_ratio"]
        if "optim.lr" in tuned or "lr_per_norm" not in tuned:
            lr = tuned.get("optim.lr") or self._of_the_constructor(s)
        else:
            lr = self.scaled(tuned["lr_per_norm"], s)
        if is_sgd(s):
            lr = min(lr, self.largest(s))
            if s["algo.aux_lr_ratio"] == AUTO and self.rule.has_aux:
                lr, ratio = self.settling(s, lr, ratio)
        return {"optim.lr": lr, "algo.aux_lr_ratio": ratio}

    def _of_the_constructor(self, s: Setting) -> float:
        part = choices.part_of("optim", s.optim)
        own = part.parameters["lr"].default if "lr" in part.parameters else 1
        if not is_number(own) and s["optim.lr"] == AUTO:
            raise InputError(f"{part.name} has no default step size. Give optim.lr.")
        return float(own) if is_number(own) else 1.0

    def scaled(self, share: float, setting: Setting) -> float:
        """The step size that removes at most `share` of a one-step error."""
        return _rounded(share / (self.squared_norm * (self.problem.largest_ratio(setting) or 1)))

    def largest(self, s: Setting) -> float:
        """About the step size above which one update can overshoot its target.

        An expected update can be stable far above this. But a sampled one is multiplied by its
        own ratios, and by all the steps that its trace, its emphasis or its episode has gathered.
        """
        if s.expected or s.algo.usage or self.representation.kind == "averager":
            return math.inf
        ratio, gamma = self.problem.largest_ratio(s), self.problem.gamma
        size = ratio * (self.squared_norm if self.representation.linear else _NETWORK_GRADIENT)
        if (
            not self.rule.solver and self.rule.rehearsal.second
        ):  # Each of its two successors has a ratio.
            size *= ratio * (1 + gamma) ** 2
        if self.problem.chain and s.algo.cut == "importance":
            rho = self.problem.chain.rho
            size *= float(self.problem.chain.mean(rho**2).max()) ** (min(s.algo.n - 1, 64) / 2)
        if s.algo.emphasis or self.rule.needs.arrivals:
            reach = self._reach(gamma if s.algo.emphasis_beta is None else s.algo.emphasis_beta)
            size *= min(reach, s.algo.emphasis_steps + 1) if s.algo.emphasis_steps else reach
            size *= float(self.problem.mdp.interest.max()) if self.problem.mdp else 1
        steps = self._episode if s.algo.episodic else self._reach(gamma * self._trace_decay(s))
        return _rounded(1 / (size * max(steps * self._overlap, 1) + s.algo.ridge or 1))

    def settling(self, s: Setting, lr: float, ratio: float) -> tuple[float, float]:
        """The step size and h's ratio to it, with h made faster if TDC's theory needs that.

        TDC converges only if h learns fast enough, and how fast depends on the problem.
        """
        mdp, chain = self.representation.mdp, self.problem.chain
        plain = self.rule.part.maker.theory == "tdc" and self.representation.linear  # type: ignore[attr-defined]
        if not (plain and mdp and chain) or self.problem.features_of:
            return lr, ratio
        if len(mdp.features) * mdp.features.shape[1] ** 2 > _MOST_OPERATIONS:
            return lr, ratio
        for faster in (ratio * factor for factor in (1, 4, 16, 64, 256)):
            trial = s.with_values({"algo.aux_lr_ratio": faster})
            slower = lr if faster == ratio else _rounded(min(lr, self.largest(s) / faster))
            key = repr([x for name, x in trial.varying.items() if not name.startswith("optim.")])
            if key not in self._limits:  # A grid's step sizes share the analysis.
                if not (method := method_of(trial, self.rule)):
                    break
                self._limits[key] = expected_update(chain, mdp.features, method).max_step_size
            limit = self._limits[key]
            if limit > _MARGIN * slower * (s.algo.usage_kappa if s.algo.usage else 1):
                return slower, faster
        return lr, ratio

    def _trace_decay(self, s: Setting) -> float:
        """λ, or its counterpart in a trace that depends on the action."""
        if s.algo.cut != "action_dependent":
            return float(s.algo.lam)
        psi, chain = make_trace(s, s.algo.lam, self.problem).lam, self.problem.chain
        return min(float(psi) * (float(chain.target_prob.max()) if chain else 1), 1)

    def _reach(self, decay: float) -> float:
        """The total weight of all past steps, in a sum that shrinks by `decay` at each step."""
        if decay < 0.95:  # Spares a look at the episodes.
            return 1 / (1 - decay)
        return min(1 / (1 - decay) if decay < 1 else math.inf, self._episode)

    @cached_property
    def _episode(self) -> float:
        """The length of a long episode, before anything is learned."""
        problem, mean = self.problem, math.inf
        if problem.mdp:
            chain = problem.chain or Chain(problem.mdp)
            ends = chain.stationary @ chain.mean(chain.outcomes.terminal | chain.outcomes.truncated)
            mean = 1 / ends if ends else math.inf
        elif problem.gym and not problem.time_limit:
            mean = problem.gym.mean_episode_length()
        return min(_LONGEST_OVER_MEAN * mean, problem.time_limit or LONGEST_EPISODE)

    @cached_property
    def _overlap(self) -> float:
        """The largest share of many steps' updates that can fall on one state's value."""
        mdp, chain = self.representation.mdp, self.problem.chain
        if not (mdp and chain) or self.problem.features_of:
            return 1
        x = np.abs(mdp.features)
        return float((x @ (x.T @ chain.stationary)).max()) / self.squared_norm


def _rounded(step_size: float) -> float:
    return float(f"{step_size:.3g}")
