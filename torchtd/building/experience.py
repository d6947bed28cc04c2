"""Where a setting's runs get their experience."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from torchtd.agents.acting import Acting
from torchtd.agents.finite_sources import Sampled, Sweep
from torchtd.agents.parallel import Parallel
from torchtd.agents.source import Source
from torchtd.agents.worlds import External, Simulated, World
from torchtd.building import choices
from torchtd.building.behavior import Policies
from torchtd.building.rules import Rule
from torchtd.building.weighting import make_trace, outcome_coefficients
from torchtd.config.schema import Keys, Run, Setting
from torchtd.envs.placed import Placed
from torchtd.envs.purity import require_pure
from torchtd.envs.task import FiniteTask, Task
from torchtd.exact import Chain
from torchtd.features import Lookup
from torchtd.naming import locate
from torchtd.policies import Policy
from torchtd.resources import require_memory

type Encode = Callable[[Tensor], Tensor]


class Experience:
    """Builds one run's source.

    Args:
        like: a tensor of the runs' dtype and device.
        rule: the run's rule, which decides what fields each step must have.
        numbered: whether expected updates name states by their numbers.

    Attributes:
        sweep_options: under expected updates, the arguments of `Online`.
    """

    def __init__(self, setting: Setting, rule: Rule, like: Tensor, numbered: bool) -> None:
        second, representation = rule.rehearsal.second, rule.representation
        self.setting, self.like, self.second, self.numbered = setting, like, second, numbered
        self.problem, self.encoder = representation.problem, representation.encoder
        self.sweep_options: dict[str, Any] = {}
        self.process: Source | None = None
        problem = self.problem
        if problem.chain and setting.expected:
            self.process = self._sweep(problem.chain)
        elif problem.chain:
            self.process = Sampled(problem.chain, self.encoder.table, second, rule.needs.arrivals)
        else:
            self.policies = Policies(setting, problem, like)
            self.interest = self._interest() if setting.algo.emphasis else None
            self._task = Placed(problem.task, like) if problem.task else None
            if self._task and not like.is_meta:
                require_pure(self._task)
            self._finite = FiniteTask(problem.mdp, like) if problem.mdp else None

    def __call__(self, run: Run, frames: Tensor) -> tuple[Source, Policy | None, Encode]:
        """The source, the target policy if it is a function of the action values, and the
        encoding that the source's observations still need."""
        source, policy, late = self.process, None, nn.Identity()
        if not source:
            # A replay buffer or a rollout stores raw observations, which are smaller, and they are
            # encoded when they are learned from. Otherwise the source encodes each one once.
            keeps = self.setting.algo.replay or self.setting.algo.rollout
            early, late = (late, self.encoder) if keeps else (self.encoder, late)
            policy = self.policies.of_values(run, frames)
            source = self._acting(run, frames, early, bool(policy))
        count = self.setting.num_envs
        return Parallel(source, count) if count > 1 else source, policy, late

    def task(self, run: Keys[Any]) -> Task | None:
        """The run's task, if it has one. It is built anew if any of its keys is a tensor."""
        options = run.env.options
        if self._task and any(isinstance(x, Tensor) for x in options.values()):
            task = choices.part_of("env", run.env).build(options, gamma=self.problem.gamma)
            return Placed(task, self.like)
        return self._task or self._finite

    def _acting(self, run: Run, frames: Tensor, encode: Encode, has_policy: bool) -> Acting:
        task, target = self.task(run), self.setting.algo.target
        world: World = Simulated(task, self.problem.time_limit) if task else External()
        needs = {"sarsa": ("next_action",), "expected": () if has_policy else ("next_policy",)}
        gamma = self.problem.gamma if self.problem.mdp or run.env.gamma is None else run.env.gamma
        policies = self.policies.acting(run, frames)
        second: Any = ("outcome" if self.problem.control else "action") if self.second else None
        fields = needs.get(target, ()) + (("next_outputs",) if self.setting.algo.rollout else ())
        return Acting(world, *policies, encode, gamma, fields, self.interest, second)

    def _interest(self) -> Encode | None:
        named, mdp = self.setting.algo.interest, self.problem.mdp
        if mdp and (named or (mdp.interest != 1).any()):
            return Lookup(self.like.new_tensor(mdp.interest))
        return locate("algo.interest", named) if isinstance(named, str) else None

    def _sweep(self, chain: Chain) -> Sweep:
        algo, table = self.setting.algo, self.encoder.table
        has_traces = bool(algo.lam or algo.n > 1)
        needed = 64 * sweep_rows(chain, self.second) * (4 if self.numbered else table.shape[1] + 4)
        require_memory(needed + has_traces * 48 * len(table) ** 2, "updates=expected")
        rho, cut = outcome_coefficients(self.setting, self.problem, chain)
        weighting = chain.stationary
        if algo.emphasis:
            weighting = chain.emphatic(algo.lam, algo.emphasis_beta, rho, algo.emphasis_steps)
        sweep = Sweep(chain, table, weighting, self.second, self.numbered)
        if has_traces:
            kind = make_trace(self.setting, algo.lam, self.problem).cut
            steps = algo.n if algo.n > 1 else None
            self.sweep_options = {"trace": sweep.trace(algo.lam, kind, steps, cut)}
        return sweep


def sweep_rows(chain: Chain, second: bool) -> int:
    """The number of rows in a sweep's batch: one for each outcome, or with `second` for
    each pair."""
    return int((np.bincount(chain.outcomes.state) ** (1 + second)).sum())
