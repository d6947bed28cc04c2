"""Combinations of algorithm, problem and network that make no sense, each refused by name."""

from collections.abc import Iterator

import numpy as np

from torchtd.errors import InputError
from torchtd.experiment.problems import Problem
from torchtd.experiment.settings import Setting

GRADIENT_TD = ("gtd2", "tdc", "tdrc", "htd", "proximal_gtd2", "streaming_tdrc")
SAMPLING = ("ordinary_sampling", "weighted_sampling")


def check_suitable(setting: Setting, problem: Problem) -> None:
    unnoted = setting.unnoted()
    for find in (_with_problem, _within_method, _with_network, _with_expected_updates):
        for reason in find(unnoted, problem):
            names = ", ".join(f"{g}={unnoted[f'{g}.name']}" for g in ("algo", "env", "net"))
            raise InputError(f"Cannot run {names}: {reason}.")


def _with_problem(s: Setting, problem: Problem) -> Iterator[str]:
    mdp = problem.mdp
    terminates = mdp is None or mdp.outcomes.terminal.any()
    ends = terminates or problem.time_limit or (mdp and mdp.outcomes.truncated.any())
    if problem.control and problem.spaces.num_actions < 2:
        yield "it learns action values, and this problem has no choice of actions"
    if problem.control and mdp:
        for state, action in np.argwhere(~mdp.offered).tolist():
            yield (
                f"control needs every action in every state, and state {mdp.state_names[state]} "
                f"lacks {mdp.action_names[action]}"
            )
    if problem.control and mdp and mdp.outcomes.truncated.any():
        yield "this problem restarts after single steps, so it is for prediction"
    if s["algo.differential"]:
        if problem.task or (ends if mdp else problem.time_limit):
            yield "differential methods need a continuing task, and this one has episodes"
        if problem.gamma != 1:
            yield "differential methods do not discount, so env.gamma must be 1"
        if s["algo.lam"] == 1 or (s["algo.emphasis"] and s["algo.emphasis_beta"] in (None, 1)):
            yield "without discounting, algo.lam and algo.emphasis_beta must be below 1"
    elif problem.gamma == 1 and not terminates:
        yield (
            "with env.gamma=1 this continuing task has no finite values. Lower env.gamma, "
            "or use a differential method"
        )
    if not ends and (s["algo.episodic"] or s["episodes"]):
        yield "Monte Carlo updates and a budget in episodes need episodes, and this task has none"
    if s["algo.episodic"] and mdp and mdp.outcomes.truncated.any():
        yield "this problem restarts after single steps, so Monte Carlo never sees a whole return"
    if s["algo.rule"] in SAMPLING:
        if not problem.chain or not terminates or problem.chain.outcomes.truncated.any():
            yield "it needs a finite prediction problem whose episodes terminate"
        if s["net.name"] != "linear" or s["features.name"] != "tabular":
            yield "it is tabular by nature. For other approximators use algo=mc"
        others = ("lam", "rho_clip", "emphasis", "differential", "average", "usage", "replay")
        if s["algo.n"] > 1 or s["updates"] == "expected" or any(s[f"algo.{k}"] for k in others):
            yield "it takes only algo.first_visit, algo.per_decision and algo.horizon"
    if s["algo.rule"] == "residual" and not problem.chain:
        yield "a second successor needs the model of a finite prediction problem. Try algo=rg_naive"
    always_greedy = s["algo.behavior"] == "epsilon_greedy" and s["algo.epsilon"] == 0
    if problem.control and s["algo.policy"] == "fixed" and always_greedy:
        yield "with algo.epsilon=0 the behaviour does not cover a fixed target policy"
    if isinstance(s["algo.interest"], list) and not mdp:
        yield "here algo.interest must name a function of the observations"


def _within_method(s: Setting, problem: Problem) -> Iterator[str]:
    rule, lam, n, cut = s["algo.rule"], s["algo.lam"], s["algo.n"], s["algo.cut"]
    if n > 1 and not problem.control and (rule != "semi_gradient" or cut != "importance"):
        yield "n-step state values are for importance-sampled semi-gradient TD. Use algo.lam"
    if n > 1 and (s["algo.rho_clip"] or s["algo.emphasis"]):
        yield "clipped ratios and emphasis have no n-step form. Use algo.lam"
    if n > 1 and cut == "action_dependent":
        yield "ABQ has no n-step form. Use algo.lam"
    if rule in ("lstd", "htd") and problem.control:
        yield f"{rule} is for state values"
    if s["algo.replay"]:
        if lam or s["algo.episodic"] or s["algo.usage"] or rule in ("residual", "lstd"):
            yield "replay breaks the order of steps, which this method needs. Use algo.n for λ"
        if s["algo.target"] == "sarsa":
            yield "Sarsa's next action is stale when replayed. Use algo=expected_sarsa"
        if s["algo.replay"] < n + 2:
            yield "algo.replay must exceed algo.n + 1"
    if lam and n > 1:
        yield "give algo.lam or algo.n, not both"
    if s["algo.double"] and not (s["algo.target_every"] and s["algo.target"] in _POLICY_TARGETS):
        yield "double Q needs a greedy or expected target, and a target network: algo.target_every"
    if s["algo.target_every"] and (lam or rule.endswith("residual")):
        yield "a target network does not combine with traces or residual gradients"
    if s["algo.target"] == "greedy" and s["algo.policy"] != "greedy":
        yield "a greedy target needs algo.policy=greedy"
    extras = ("differential", "average", "episodic", "usage", "normalize", "target_every")
    if rule == "lstd" and (cut != "importance" or any(s[f"algo.{key}"] for key in extras)):
        yield "LSTD combines only with algo.lam, algo.rho_clip and algo.emphasis"
    if s["algo.usage"] and (s["net.name"] != "linear" or problem.control):
        yield "weighted importance sampling is for linear state values"
    if s.get("optim.nesterov") and (not s["optim.momentum"] or s["optim.dampening"]):
        yield "optim.nesterov needs optim.momentum above 0, and no dampening"


_POLICY_TARGETS = ("greedy", "expected")


def _with_network(s: Setting, problem: Problem) -> Iterator[str]:
    net = s["net.name"]
    if s["algo.rule"] == "lstd" and net != "linear":
        yield "LSTD is linear by nature"
    if net == "spiral" and (s["env.name"] != "spiral" or s["features.name"] != "own"):
        yield "the spiral approximator belongs to env=spiral and its own features"
    if s["algo.normalize"] and problem.mdp:
        yield "algo.normalize is for continuous observations and images"
    if net == "averager":
        plain = ("lam", "emphasis", "differential", "episodic", "usage", "replay", "target_every")
        if not problem.chain or problem.features_of:
            yield "an averager needs a finite prediction problem with fixed features"
        if s["algo.rule"] != "semi_gradient" or s["algo.n"] > 1 or s["algo.error"] != "squared":
            yield "an averager is trained by one-step TD"
        if any(s[f"algo.{key}"] for key in plain):
            yield "an averager is trained by plain one-step TD"
        ratio = problem.largest_ratio(s) if s["updates"] == "sampled" else 1
        lr = s["optim.lr"]
        if s["optim.name"] != "sgd" or s["optim.momentum"] or (lr != "auto" and lr * ratio > 1):
            yield f"an averager stays bounded under plain SGD with optim.lr up to {1 / ratio:.4g}"


def _with_expected_updates(s: Setting, problem: Problem) -> Iterator[str]:
    if s["updates"] != "expected":
        return
    if not problem.chain:
        yield "updates=expected needs the model of a finite prediction problem"
    if s["algo.rule"] in ("lstd", "streaming_tdrc") or s["algo.usage"] or s["algo.replay"]:
        yield "this method is defined on sampled steps, so it has no updates=expected"
    if s["algo.differential"] and s["algo.n"] > 1:
        yield "n-step differential TD has no updates=expected"
    if s["episodes"]:
        yield "expected updates have no episodes. Give steps"
