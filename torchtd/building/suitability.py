"""Refuses combinations of keys and problem that make no sense.

Each rule declares its own needs, so none has to be listed here by name.
"""

from collections.abc import Iterator

import numpy as np

from torchtd.building.optimizers import is_plain_sgd, is_sgd
from torchtd.building.problems import Problem
from torchtd.building.rules import Rule, takes_indices
from torchtd.config.flat import title
from torchtd.config.schema import Setting
from torchtd.errors import InputError
from torchtd.losses import IteratedTD


def check_suitable(setting: Setting, rule: Rule) -> None:
    """Raise an `InputError` with the first reason why the setting cannot run, if there is one.

    `setting` is the one that `rule` was built for, or another of the same batch.
    """
    problem = rule.representation.problem
    for reasons in (
        _with_problem(setting, problem),
        _within_method(setting),
        _with_rollouts(setting, rule),
        _with_network(setting, rule),
        _with_rule(setting, rule),
    ):
        if reason := next(reasons, None):
            raise refusal(setting, reason)


def refusal(setting: Setting, reason: str) -> InputError:
    names = ", ".join(f"{x}={title(setting.config, x)}" for x in ("algo", "env", "net"))
    return InputError(f"Cannot run {names}: {reason}.")


def _with_problem(s: Setting, problem: Problem) -> Iterator[str]:
    a, mdp = s.algo, problem.mdp
    restarts = bool(mdp and mdp.outcomes.truncated.any())
    ends = problem.terminates or problem.time_limit or restarts
    if a.control and problem.spaces.num_actions < 2:
        yield "it learns action values, and this problem has no choice of actions"
    if a.control and mdp:
        for state, action in np.argwhere(~mdp.offered).tolist():
            yield (
                f"control needs every action in every state, and state {mdp.state_names[state]} "
                f"lacks {mdp.action_names[action]}"
            )
    if a.control and restarts:
        yield "this problem restarts after single steps, so it is for prediction"
    if a.differential:
        if problem.time_limit if problem.gym else ends:
            yield "differential methods need a continuing task, and this one has episodes"
        if problem.gamma != 1:
            yield "differential methods do not discount, so env.gamma must be 1"
    elif problem.gamma == 1 and not problem.terminates:
        yield (
            "with env.gamma=1 this continuing task has no finite values. Lower env.gamma, "
            "or use a differential method"
        )
    if a.centering and (a.differential or problem.gamma == 1):
        yield "reward centering is for γ below 1. For γ = 1 use a differential method"
    if a.centering and (restarts or (problem.terminates and not problem.gym)):
        yield "reward centering is for continuing tasks, and this one's episodes terminate"
    if not ends and (a.episodic or s.episodes):
        yield "Monte Carlo updates and a budget in episodes need episodes, and this task has none"
    if a.episodic and restarts:
        yield "this problem restarts after single steps, so Monte Carlo never sees a whole return"
    if isinstance(a.interest, list) and not mdp:
        yield "here algo.interest must name a function of the observations"
    if a.normalize and mdp:
        yield "algo.normalize is for continuous observations and images"
    if s.expected and not problem.chain:
        yield "updates=expected needs the model of a finite prediction problem"


def _within_method(s: Setting) -> Iterator[str]:
    a = s.algo
    if a.differential and (a.lam == 1 or (a.emphasis and a.emphasis_beta in (None, 1))):
        yield "without discounting, algo.lam and algo.emphasis_beta must be below 1"
    if a.control and a.policy == "fixed" and a.behavior == "epsilon_greedy" and a.epsilon == 0:
        yield "with algo.epsilon=0 the behaviour does not cover a fixed target policy"
    if a.n > 1 and (a.rho_clip or a.emphasis):
        yield "clipped ratios and emphasis have no n-step form. Use algo.lam"
    if a.n > 1 and a.cut == "action_dependent":
        yield "ABQ has no n-step form. Use algo.lam"
    if a.replay and (a.lam or a.episodic or a.usage):
        yield "replay breaks the order of steps, which this method needs. Use algo.n for λ"
    if a.replay and a.target == "sarsa":
        yield "Sarsa's next action is stale when replayed. Use algo=expected_sarsa"
    if 0 < a.replay < (a.n + a.emphasis_steps + 2) * s.num_envs:
        yield "algo.replay must exceed algo.n + algo.emphasis_steps + 1 for each environment"
    if a.lam and a.n > 1:
        yield "give algo.lam or algo.n, not both"
    if a.double and not (a.has_target_network and a.target in ("greedy", "expected")):
        yield "double Q needs a greedy or expected target, and algo.target_every or target_rate"
    if a.target_every and a.target_rate:
        yield "give algo.target_every or algo.target_rate, not both"
    if a.heads > 1 and (a.target_rate or a.normalize or a.n > 1):
        yield "algo.heads does not combine with algo.target_rate, algo.normalize or algo.n"
    if a.has_target_network and a.lam:
        yield "a target network does not combine with traces"
    if a.target == "greedy" and a.policy != "greedy":
        yield "a greedy target needs algo.policy=greedy"
    if s.num_envs > 1 and (a.episodic or a.usage or s.expected):
        yield "Monte Carlo, usage and expected updates follow one stream, so num_envs must be 1"
    if s.expected and a.learns_average_reward and a.n > 1:
        yield "n-step differential TD has no updates=expected"
    if s.expected and s.episodes:
        yield "expected updates have no episodes. Give steps"


def _with_rollouts(s: Setting, rule: Rule) -> Iterator[str]:
    a = s.algo
    if a.cut == "peng" and not (a.rollout and a.control):
        yield "algo.cut=peng is for action values, on rollouts. Give algo.rollout"
    if a.cut == "late_retrace" and (a.rollout or a.n > 1 or not a.control):
        yield "algo.cut=late_retrace is for the traces of action values"
    if not a.rollout:
        return
    unsuited = {
        "algo.replay": a.replay,
        "algo.n": a.n > 1,
        "a target network": a.has_target_network,
        "algo.learning_starts": a.learning_starts,
        "algo.average": a.average,
        "algo.usage": a.usage,
        "algo.episodic": a.episodic,
        "updates=expected": s.expected,
        "a budget in episodes": s.episodes,
        "this rule": rule.solver or rule.keeps_own_traces or rule.representation.kind == "averager",
    }
    yield from (f"algo.rollout does not combine with {name}" for name, x in unsuited.items() if x)
    if (steps := a.rollout * s.num_envs) % a.minibatches:
        yield f"algo.minibatches must divide a rollout's {steps} steps (algo.rollout × num_envs)"
    if a.lam and (a.emphasis or a.learns_average_reward or not rule.part.maker.semi_gradient):  # type: ignore[attr-defined]
        yield "on rollouts, algo.lam is for semi-gradient rules with no emphasis or average reward"


def _with_rule(s: Setting, rule: Rule) -> Iterator[str]:
    a, problem = s.algo, rule.representation.problem
    needs = rule.needs
    if needs.linear and not rule.representation.linear:
        yield "it is linear by nature"
    if s.expected and (needs.samples or a.usage or a.replay):
        yield "this method is defined on sampled steps, so it has no updates=expected"
    if needs.plain_sgd and not is_plain_sgd(s):
        yield "it needs SGD with no momentum, weight decay or clipping"
    if rule.representation.sparse and not takes_indices(s):
        yield "it needs its features spelled out, so features.sparse must be false"
    if rule.solver:
        yield from rule.solver.unsuited(s, problem)
        return
    others = a.replay, a.n > 1, a.episodic, a.emphasis, a.usage, a.cut != "importance", s.expected
    if rule.keeps_own_traces and (any(others) or a.has_target_network):
        yield "it keeps its own traces, so it takes no other way of weighting or repeating steps"
    try:
        loss = rule.example()
    except InputError as error:
        yield str(error).rstrip(".")
        return
    if a.n > 1 and needs.arrivals:
        yield "learned emphasis has no n-step form"
    if a.n > 1 and not a.control and not (loss.semi_gradient and a.cut == "importance"):
        yield (
            "n-step state values are for importance-sampled semi-gradient TD, and for rules that "
            "declare semi_gradient = True. Use algo.lam"
        )
    if a.has_target_network and not loss.takes_target_network:
        yield "a target network does not combine with this rule"
    if a.heads > 1 and not isinstance(loss, IteratedTD):
        yield "only algo.rule=iterated trains several algo.heads"
    if rule.rehearsal.second and problem.gym:
        yield "Gymnasium gives no second successor. Try algo=rg_naive, or a task in tensors"
    if rule.rehearsal.second and a.n > 1:
        yield "the double-sample residual gradient has no n-step form"


def _with_network(s: Setting, rule: Rule) -> Iterator[str]:
    a, representation = s.algo, rule.representation
    if a.usage and (not representation.linear or a.control):
        yield "weighted importance sampling is for linear state values"
    if representation.kind == "spiral" and (a.control or representation.encoder.shape != (3,)):
        yield "the spiral approximator belongs to env=spiral and its own features"
    if representation.kind == "averager":
        others = (
            a.lam,
            a.n > 1,
            a.emphasis,
            a.learns_average_reward,
            a.ridge,
            a.episodic,
            a.replay,
            a.has_target_network,
        )
        if a.rule != "semi_gradient" or a.options.get("error") != "squared" or any(others):
            yield "an averager is trained by plain one-step TD"
        ratio = 1 if s.expected else representation.problem.largest_ratio(s)
        too_large = not isinstance(s.optim.lr, str) and s.optim.lr * ratio > 1
        if not is_sgd(s) or s.optim.options.get("momentum") or too_large:
            yield f"an averager stays bounded under plain SGD with optim.lr up to {1 / ratio:.4g}"
