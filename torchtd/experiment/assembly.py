"""A setting's source of experience and its learner."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtd import losses
from torchtd.agents.acting import Acting, ramp
from torchtd.agents.finite_sources import Sampled, Sweep
from torchtd.agents.learners import GradientLearner, Learner, LeastSquaresLearner
from torchtd.agents.monte_carlo import ImportanceSampler
from torchtd.agents.optimizer import Optimizer
from torchtd.agents.replay import Replay
from torchtd.agents.source import Source
from torchtd.agents.worlds import External, Simulated, World
from torchtd.envs.task import FiniteTask
from torchtd.errors import InputError
from torchtd.exact import Chain
from torchtd.experiment import methods
from torchtd.experiment.behavior import Policies
from torchtd.experiment.memory import require_memory
from torchtd.experiment.problems import locate
from torchtd.experiment.representation import Representation
from torchtd.experiment.settings import Setting
from torchtd.experiment.suitability import SAMPLING
from torchtd.features import Lookup
from torchtd.policies import Policy
from torchtd.trees import Tree


class Assembly:
    """Called with one run's hyperparameters and step, gives its `(source, learner)`.

    What is costly, and the same for all the runs of a batch, is built once here.
    """

    def __init__(self, setting: Setting, representation: Representation) -> None:
        self.setting, self.representation = setting, representation
        self.problem = problem = representation.problem
        self.like = torch.zeros((), dtype=representation.dtype, device=setting["device"])
        self.encoder = representation.encoder.to(self.like.device)
        self.networks = methods.make_networks(setting, representation).to(self.like.device)
        if setting["algo.rule"] not in ("lstd", *SAMPLING):
            options = setting.group("optim", "lr", "decay_steps", "decay_to")
            self.optimizer = Optimizer(setting["optim.name"], **options)
        self.expected = setting["updates"] == "expected"
        self.sweep_memory: dict[str, Any] = {}
        self.process: Source | None = None
        if problem.chain and self.expected:
            self.process = self._sweep(problem.chain)
        elif problem.chain:
            second = setting["algo.rule"] == "residual"
            self.process = Sampled(problem.chain, self.encoder.table, second)
        else:
            self.policies = Policies(setting, problem, self.like)
            self.task = FiniteTask(problem.mdp, self.like) if problem.mdp else problem.task
            self.interest = self._interest() if setting["algo.emphasis"] else None

    def __call__(self, hyper: Tree, step: Tensor) -> tuple[Source, Learner]:
        if self.process:
            return self.process, self._learner(hyper, step, None, nn.Identity())
        # Replay keeps raw observations, which are smaller. Otherwise each is encoded just once.
        early, late = self.encoder, nn.Identity()
        if self.setting["algo.replay"]:
            early, late = late, early
        world: World = External()
        if self.task:
            world = Simulated(self.task, self.problem.time_limit, self.like.dtype)
        policy, target = self.policies.of_values(hyper, step), self.setting["algo.target"]
        needs = ("next_action",) if target == "sarsa" else ()
        needs += ("next_policy",) if target == "expected" and not policy else ()  # type: ignore[assignment]
        gamma = self.problem.gamma if self.problem.mdp else hyper["env.gamma"]
        source = Acting(
            world, *self.policies.acting(hyper, step), early, gamma, needs, self.interest
        )
        return source, self._learner(hyper, step, policy, late)

    def _interest(self) -> Callable[[Tensor], Tensor] | None:
        named, mdp = self.setting["algo.interest"], self.problem.mdp
        if mdp and (named or (mdp.interest != 1).any()):
            return Lookup(self.like.new_tensor(mdp.interest))
        return named and locate("algo.interest", named)

    def _learner(self, hyper: Tree, step: Tensor, policy: Policy | None, encode: Any) -> Learner:
        s = self.setting
        if s["algo.rule"] in SAMPLING:
            rewards = s["algo.horizon"] if s["algo.per_decision"] else 0
            weighted = s["algo.rule"] == "weighted_sampling"
            return ImportanceSampler(weighted, s["algo.first_visit"], rewards + 1)
        lr = 0.0 if s["algo.rule"] == "lstd" else hyper["optim.lr"]
        if s["optim.decay_steps"]:
            steps = hyper["optim.decay_steps"]
            lr = lr * ramp(1.0, torch.where(steps > 0, hyper["optim.decay_to"], 1), steps, step)
        parts = dict(self.sweep_memory)
        if not self.expected:
            parts = methods.make_memory(s, hyper, self.problem)
        if s["algo.rho_clip"]:
            parts["rho_clip"] = hyper["algo.rho_clip"]
        if s["algo.differential"]:
            parts["average_reward"] = losses.AverageReward(lr * hyper["algo.reward_lr_ratio"])
        try:
            online = losses.Online(methods.make_loss(s, hyper, self.networks, policy, lr), **parts)
        except ValueError as error:
            raise InputError(f"Cannot run algo={s['algo.name']}: {error}.") from error
        if s["algo.rule"] == "lstd":
            width = int(np.prod(self.encoder.shape))
            require_memory(64 * width**2, f"LSTD with {width:,} features")
            return LeastSquaresLearner(losses.LSTD(width, online.lam), online)

        dense_only = ("lam", "episodic", "average", "target_every")
        return GradientLearner(
            online,
            self.optimizer,
            lr,
            hyper["algo.aux_lr_ratio"] if "aux" in self.networks else 1.0,
            encode,
            self._replay(policy),
            policy,
            hyper["algo.learning_starts"] if s["algo.learning_starts"] else None,
            s["algo.target_every"],
            hyper["algo.average_from"] if s["algo.average"] else None,
            episodic=s["algo.episodic"] and not self.expected,
            normalize=s["algo.normalize"],
            sparse=self.representation.sparse
            and self.optimizer.moves_only_with_gradient
            and not any(s[f"algo.{key}"] for key in dense_only)
            and not (s["algo.rule"].endswith("tdrc") and s["algo.beta"])
            and not isinstance(online.loss, losses.ProximalGTD2)  # Its trial step moves rows too.
            and not ("aux" in self.networks and s["algo.aux"] == "tangent"),
        )

    def _replay(self, policy: Policy | None) -> Replay | None:
        s = self.setting
        if not s["algo.replay"]:
            return None
        fields = ["action", "next_policy"]
        corrected = s["algo.n"] > 1 and s["algo.cut"] != "uncorrected"
        if corrected or not self.problem.control:
            fields += ["behavior_prob"] if policy else ["rho", "target_prob"]
        return Replay(s["algo.replay"], s["algo.batch_size"], s["algo.n"], tuple(fields))

    def _sweep(self, chain: Chain) -> Sweep:
        s, table = self.setting, self.encoder.table
        second, traced = s["algo.rule"] == "residual", s["algo.lam"] or s["algo.n"] > 1
        needed = 64 * sweep_rows(chain, second) * (table.shape[1] + 4)
        require_memory(needed + traced * 48 * len(table) ** 2, "updates=expected")
        rho, cut = methods.outcome_coefficients(s, self.problem, chain)
        weighting = chain.stationary
        if s["algo.emphasis"]:
            weighting = chain.emphatic(s["algo.lam"], s["algo.emphasis_beta"], rho)
        sweep = Sweep(chain, table, weighting, second)
        if traced:
            steps = s["algo.n"] if s["algo.n"] > 1 else None
            kind = methods.make_trace(s, s["algo.lam"], self.problem).cut
            self.sweep_memory = {"trace": sweep.trace(s["algo.lam"], kind, steps, cut)}
        return sweep


def sweep_rows(chain: Chain, second: bool) -> int:
    return int((np.bincount(chain.outcomes.state) ** (1 + second)).sum())
