"""A setting's source of experience and its learner."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from torchtd import losses, nets
from torchtd.agents import descending, lazy_rows, preparing, rollout, trailing
from torchtd.agents.acting import ramp
from torchtd.agents.learners import GradientLearner, Learner, Outputs, Phase
from torchtd.agents.replay import Replay
from torchtd.agents.source import Source
from torchtd.blame import blaming
from torchtd.building import choices, optimizers
from torchtd.building.experience import Experience
from torchtd.building.problems import make_problem
from torchtd.building.representation import Representation
from torchtd.building.rules import Rule, takes_indices
from torchtd.building.suitability import check_suitable, refusal
from torchtd.building.weighting import make_emphasis, make_trace, online_options
from torchtd.config.schema import Facts, Run, Setting, has_effect, is_tensor, trainer_keys
from torchtd.envs.global_generators import OwnGenerators
from torchtd.functional import Scalar
from torchtd.nets.by_state import ByState
from torchtd.optim.stock import PureOptimizer
from torchtd.policies import Policy
from torchtd.trees import Tree


class Assembly:
    """Called with one run's hyperparameters and step, gives its `(source, learner)`.

    What is costly, and the same for all the runs of a batch, is built once here.

    Attributes:
        hyper_keys: the keys that each run has as a tensor.
        as_called: the `networks` as the rule is given them.
    """

    def __init__(self, setting: Setting, representation: Representation) -> None:
        self.setting, self.representation = setting, representation
        self.problem, self.rule = representation.problem, Rule(representation)
        check_suitable(setting, self.rule)
        self.rehearsal = self.rule.rehearsal
        self.like = torch.zeros((), dtype=representation.dtype, device=setting.device)
        self.encoder = representation.encoder.to(self.like.device)
        self.networks = {name: x.to(self.like.device) for name, x in self.rule.networks().items()}
        numbered = setting.expected and not self.problem.features_of and takes_indices(setting)
        numbered = numbered and representation.kind != "averager"
        self.experience = Experience(setting, self.rule, self.like, numbered)
        self.as_called = {
            name: x
            if not numbered or isinstance(x, nets.AuxHead | nets.Tangent)
            else ByState(x, self.encoder.table)
            for name, x in self.networks.items()
        }
        self.facts = facts(setting, self.rule)
        self.has_traces = bool(setting.algo.lam) and not (
            self.rule.keeps_own_traces or setting.algo.rollout
        )
        if not self.rule.solver:
            self._choose_optimizer()
        self.hyper_keys = list(self._hyper_keys())

    def __call__(self, hyper: Tree, step: Tensor) -> tuple[Source, Learner]:
        run: Run = self.setting.with_values(hyper)
        frames = step * self.setting.num_envs
        source, policy, encode = self.experience(run, frames)
        lr = self.step_size(run, frames)
        online = self.online(run, policy, lr)
        if self.rule.solver:
            return source, self.rule.solver.learner(online, self.encoder.shape)
        outputs = Outputs(online.loss, encode)
        if self.setting.algo.rollout:
            return source, self._from_rollouts(online, outputs, run, lr)
        phases: tuple[Phase, ...]
        phases = *self._preparing(online, outputs, run, policy), *self._descending(online, run, lr)
        if self.lazy:
            phases = (
                lazy_rows.LazyRows(phases, self.encoder.num_features, self.problem.num_outputs),
            )
        return source, GradientLearner(outputs, phases)

    def on_cpu(self) -> "Assembly":
        """The same, built anew for the CPU."""
        setting = replace(self.setting, device="cpu")
        with OwnGenerators(0):
            return Assembly(setting, Representation(setting, make_problem(setting)))

    def step_size(self, run: Run, frames: Tensor) -> Scalar:
        lr: Scalar = run.optim.lr
        if not self.setting.optim.decay_steps or self.rule.solver:
            return lr
        steps = run.optim.decay_steps
        return lr * ramp(1.0, torch.where(steps > 0, run.optim.decay_to, 1), steps, frames)

    def hyper(self, settings: list[Setting], seeds: int) -> Tree:
        """Each of the `hyper_keys`, as `[settings × seeds]`."""
        return {
            key: self.like.new_tensor([s[key] for s in settings]).repeat_interleave(seeds)
            for key in self.hyper_keys
        }

    def _choose_optimizer(self) -> None:
        loss, part = self.rule.example(), choices.part_of("optim", self.setting.optim)
        groups = [names for names, _ in optimizers.step_sizes(loss, 1, 1, self.rehearsal.trained)]
        weights = dict(loss.named_parameters())
        example = {name: weights[name] for names in groups for name in names}
        with blaming(f"Cannot use {part.name}"):
            self.optimizer = PureOptimizer(optimizers.constructor(self.setting), groups, example)
        algo = self.setting.algo
        if "traces" in self.optimizer.extras:
            self.has_traces = True
            if (
                algo.replay
                or algo.rollout
                or algo.n > 1
                or algo.episodic
                or self.setting.expected
                or not loss.traces_of
            ):
                raise refusal(
                    self.setting,
                    f"{part.name} needs eligibility traces, so a rule that has them must learn "
                    "from each sampled step as it comes",
                )
        only_active = (
            self.representation.sparse
            and self.optimizer.sparse
            and not loss.moves_idle_weights
            and not (self.rehearsal.trained or self.rehearsal.kept)
            and not (algo.average or algo.has_target_network or algo.ridge or self.rehearsal.second)
        )
        spreads = bool((algo.lam and not algo.rollout) or self.has_traces or algo.episodic)
        self.sparse = only_active and not spreads
        self.disjoint = only_active and (
            getattr(self.encoder, "disjoint", False) or self.encoder.num_active == 1
        )
        self.lazy = (
            self.disjoint
            and (self.has_traces or algo.episodic)
            and len(example) == 1
            and loss.stands_by("semi_gradient")
            and loss.semi_gradient
            and optimizers.is_plain_sgd(self.setting)
            and self.setting.num_envs == algo.n == 1
            and sum(w.numel() for w in example.values()) >= lazy_rows.FROM_WEIGHTS
        )

    def _hyper_keys(self) -> Iterator[str]:
        """A key that is 0 or None in every run of the batch is left out if that turns something
        off, since each tensor costs the compiled loop a little time."""
        setting = self.setting
        switches = (
            "algo.lam",
            "algo.ridge",
            "algo.learning_starts",
            "algo.explore_steps",
            "optim.decay_steps",
        )
        for name in trainer_keys():
            used = is_tensor(name) and setting[name] is not None and has_effect(name, self.facts)
            fixed = name == "env.gamma" and self.problem.mdp
            if used and not fixed and (setting[name] or name not in switches):
                yield name
        for group, keys in (("algo", setting.algo), ("env", setting.env), ("optim", setting.optim)):
            part = choices.part_of(group, keys)
            for name, key in part.keys.items() if group != "env" or self.problem.task else ():
                value = keys.options.get(name)
                if (
                    key.batched
                    and value is not None
                    and (
                        value != key.default
                        or not key.forwarded
                        or f"{group}.{name}" in setting.varying
                    )
                ):
                    yield f"{group}.{name}"

    def online(self, run: Run, policy: Policy | None, lr: Scalar) -> losses.Online:
        setting, parts = self.setting, dict(self.experience.sweep_options)
        if not setting.expected:
            parts = online_options(setting, run, self.problem, self.has_traces)
        if setting.algo.learns_average_reward:
            may_end = setting.algo.centering and self.problem.gym  # Other problems say if they do.
            gamma = self.problem.gamma if may_end else None
            parts["average_reward"] = losses.AverageReward(lr * run.algo.reward_lr_ratio, gamma)
        with _WithoutInitialising():
            loss = self.rule.whole(self.as_called, run, policy, lr)
        try:
            return losses.Online(loss, rho_clip=run.algo.rho_clip, **parts)
        except ValueError as error:
            raise refusal(setting, str(error)) from error

    def _from_rollouts(
        self, online: losses.Online, outputs: Outputs, run: Run, lr: Scalar
    ) -> Learner:
        algo, kept = self.setting.algo, rollout.Steps(outputs)
        if online.loss.semi_gradient and not algo.learns_average_reward:
            trace = make_trace(self.setting, run.algo.lam, self.problem)
            kept = rollout.Returns(outputs, trace.lam, trace.cut)
        collecting = *self._weighing(online, outputs), rollout.Collect(kept, algo.rollout)
        if isinstance(kept, rollout.Returns):
            online = losses.Online(rollout.without_bootstrap(online.loss))
        draw = rollout.Minibatch(kept, algo.rollout, algo.minibatches)
        learning = draw, preparing.Fold(online), *self._descending(online, run, lr)
        return rollout.RolloutLearner(outputs, collecting, learning)

    def _weighing(self, online: losses.Online, outputs: Outputs) -> Iterator[Phase]:
        if self.setting.algo.normalize:
            # Standardised, the feature of a rarely seen state would be huge.
            as_they_are = getattr(self.encoder, "indicators", False)
            networks = [] if as_they_are else _normalized(online.loss)
            by_returns = self.setting.algo.scale_by == "returns"
            yield preparing.Normalize(outputs.encode, networks, by_returns)
        yield preparing.Weigh(online)

    def _preparing(
        self, online: losses.Online, outputs: Outputs, run: Run, policy: Policy | None
    ) -> Iterator[Phase]:
        algo = self.setting.algo
        yield from self._weighing(online, outputs)
        if algo.replay:
            emphasis = make_emphasis(self.setting, run) if algo.emphasis_steps else None
            back, arrivals = algo.emphasis_steps if emphasis else 0, self.rule.needs.arrivals
            fields = ["action", "next_policy"]
            if emphasis or arrivals:
                fields += ["interest", "first"]
            corrected = algo.n > 1 and algo.cut != "uncorrected"
            if corrected or emphasis or arrivals or not algo.control:
                fields += ["behavior_prob"] if policy else ["rho", "target_prob"]
            capacity = algo.replay // self.setting.num_envs
            replay = Replay(capacity, algo.batch_size, algo.n + back, tuple(fields), back)
            yield preparing.Replayed(online, replay, outputs, policy, emphasis)
        else:
            yield preparing.InOrder(online)
        yield preparing.Fold(online)

    def _descending(self, online: losses.Online, run: Run, lr: Scalar) -> Iterator[Phase]:
        setting, optimizer, own = self.setting, self.optimizer, self.rehearsal
        trained = [name for names in optimizer.groups for name in names]
        if self.sparse:
            yield descending.SelectRows(not online.loss.semi_gradient, self.disjoint)
        yield descending.Differentiate(
            online, trained, list(own.kept), optimizer.extras, own.unpacked
        )
        if setting.algo.ridge:
            yield descending.Ridge(run.algo.ridge)
        if run.algo.target_rate is not None:
            yield trailing.BlendTarget(run.algo.target_rate)
        if setting.algo.episodic and not setting.expected:
            yield descending.AwaitEpisodeEnd(trained)
        if setting.algo.learning_starts:
            yield descending.AwaitStart(run.algo.learning_starts)
        if run.optim.clip_norm is not None:
            yield descending.Clip(run.optim.clip_norm)
        groups = optimizers.step_sizes(online.loss, lr, run.algo.aux_lr_ratio, own.trained)
        yield descending.Optimize(optimizer, optimizers.constructor(run), [x for _, x in groups])
        if setting.algo.heads > 1:
            yield trailing.ShiftHeads(setting.algo.target_every, setting.algo.heads)
        elif setting.algo.target_every:
            yield trailing.CopyTarget(setting.algo.target_every)
        if setting.algo.average:
            yield descending.Average(run.algo.average_from, setting.algo.centering)


def facts(setting: Setting, rule: Rule) -> Facts:
    problem = rule.representation.problem
    return Facts(
        setting.algo,
        setting.optim,
        acts=not problem.chain,
        finite=bool(problem.mdp),
        aux=rule.has_aux,
        optimizes=not rule.solver,
        bounded="low" in choices.part_of("features", setting.features).parameters,
    )


def _normalized(loss: losses.Loss) -> list[str]:
    """The networks whose statistics follow the observations. A target network's are copied."""
    found = (name for name, x in loss.named_children() if isinstance(x, nets.Normalized))
    return [name for name in found if name != "target_network"]


class _WithoutInitialising(torch.overrides.TorchFunctionMode):
    """Layers that a rule builds for itself draw no first weights, which the run's would replace.
    Nor are they frozen, which a batch of runs cannot do and has no need of."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        if func is Tensor.requires_grad_ or func == Tensor.requires_grad.__set__:  # type: ignore[attr-defined]
            return args[0]
        return func(*args, **kwargs or {})
