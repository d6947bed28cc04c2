"""How good the greedy policy is, for runs that act. None of this touches their training."""

import logging
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchtd import exact, policies
from torchtd.agents import greedy_episodes
from torchtd.arrays import Array
from torchtd.building.assembly import Assembly
from torchtd.building.problems import LONGEST_EPISODE
from torchtd.config.schema import Setting
from torchtd.engine import Program, Runs, over_runs
from torchtd.engine.streams import threefry, uniforms
from torchtd.envs.maze import MOVES, MazeMDP
from torchtd.exact.control import policy_action_values
from torchtd.meters.base import About, Meter, Point
from torchtd.meters.playouts import horizon
from torchtd.meters.readout import Readout, Tasks
from torchtd.policies import greedy
from torchtd.trees import Tree, tree_map

log = logging.getLogger(__name__)

DEFAULT_CAP = 1000
_MOST_STATES_FOR_GAIN = 500
_FINAL_SHARE, _MOST_FINAL_STEPS = 0.2, 20_000
EVAL_RETURN = {
    "eval_return": About("greedy return", "higher", 4),
    "overestimation": About("overestimation", None),
}
START_VALUE = {"start_value": About("start value", None, 5)}


def episode_cap(assembly: Assembly) -> int:
    limit = assembly.problem.time_limit
    usual = limit if limit and limit < LONGEST_EPISODE else DEFAULT_CAP
    return int(assembly.setting.eval.max_steps or usual)


def final_episodes(assembly: Assembly, length: float) -> int:
    """How many evaluation episodes the last point gets, if each takes about `length` steps.

    It may get more than the other points, since its figure is the one that is quoted, and ten hands
    of Blackjack would say nothing.
    """
    setting = assembly.setting
    budget = setting.steps or (setting.episodes or 0) * length
    fitting = int(min(_FINAL_SHARE * budget, _MOST_FINAL_STEPS) / length)
    return int(max(setting.eval.final_episodes or fitting, setting.eval.episodes))


def greedy_metrics(assembly: Assembly, returns: Array, excess: Array) -> dict[str, Array]:
    """The greedy policy's metrics by name.

    `excess` is how far the start state's value lies above the discounted return. Differential
    values do not estimate a return, so for them it is left out.
    """
    differential = assembly.setting.algo.differential
    return {"eval_return": returns} | ({} if differential else {"overestimation": excess})


class ExactControl(Meter):
    """Measures the greedy policy on a finite MDP, where its return is computed and not sampled."""

    about = EVAL_RETURN | {
        "optimal_actions": About("optimal actions", "higher"),
        "gain": About("gain", "higher"),
        "rmsve": About("RMSVE", priority=1),
    }

    def __init__(self, assembly: Assembly, mdp: exact.MDP, settings: list[Setting]) -> None:
        self.mdp, self.readout, self.cap = mdp, Readout(assembly), episode_cap(assembly)
        self.assembly = assembly
        self.states = torch.arange(mdp.num_states, device=assembly.like.device)[:, None]
        self.best = exact.optimal_action_values(mdp)
        size = max(_rms(self.best), _rms(mdp.outcomes.reward))
        self.optimal = self.best >= self.best.max(1, keepdims=True) - 1e-9 * size
        start = int(mdp.start.argmax())
        if isinstance(mdp, MazeMDP) and self.optimal[start, list(MOVES).index("stay")]:
            log.warning("Note: no exit is worth the walk, so staying is optimal. Raise env.gamma.")
        self._known: dict[tuple[str, float], Array] = {}
        self.true = None
        self.scale = np.full(len(settings), size)
        if not assembly.setting.algo.differential:
            true = [self._to_learn(setting) for setting in settings]
            self.true = true if np.isfinite(true[0]).all() else None
            self.scale = np.fmax(self.scale, [_rms(q) for q in true])
            if assembly.setting.algo.lam or assembly.setting.algo.n > 1:
                # Long returns are first those of a policy that is still close to uniform.
                self.scale = np.fmax(self.scale, _rms(self._of_policy("epsilon_greedy", 1)))

    def _to_learn(self, s: Setting) -> Array:
        """The action values of the setting's target policy, once any schedule has ended."""
        if s.algo.policy == "greedy" or s.eval.against == "optimal":
            return self.best
        if s.algo.policy == "fixed":
            return self._of_policy("target", 0)
        if s.algo.behavior == "fixed":
            return self._of_policy("behavior", 0)
        soft = s.algo.behavior == "softmax"
        return self._of_policy(s.algo.behavior, s.algo.temperature if soft else s.algo.epsilon)

    def _of_policy(self, name: str, number: float) -> Array:
        def policy(q: Array) -> Any:
            if name in ("target", "behavior"):
                return getattr(self.mdp, name)
            return getattr(policies, name)(torch.from_numpy(q), number).numpy()

        if (name, number) not in self._known:
            is_best = (name, number) == ("epsilon_greedy", 0)
            found = self.best if is_best else policy_action_values(self.mdp, policy, self.best)
            self._known[name, number] = found
        return self._known[name, number]

    def action_values(self, weights: Tree) -> Array:
        """`[runs, states, actions]`."""
        inputs = self.readout.encoder(self.states)
        parts = self.readout.in_parts(
            lambda w: self.readout.outputs(w, inputs), 64 * len(inputs), weights
        )
        return torch.cat(list(parts)).double().numpy(force=True)

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        q = self.action_values(weights)
        policy = greedy(torch.from_numpy(q)).numpy()
        distinct, which = np.unique(policy, axis=0, return_inverse=True)
        returns = discounted = exact.expected_return(self.mdp, distinct, self.cap)
        if (gamma := self.mdp.gamma) < 1 and (not point.wanted or "overestimation" in point.wanted):
            steps = math.ceil(min(2 * horizon(gamma), LONGEST_EPISODE))
            discounted = exact.expected_return(self.mdp, distinct, steps, gamma)
        excess = q.max(2) @ self.mdp.start - discounted[which]
        found = greedy_metrics(self.assembly, returns[which], excess)
        found["optimal_actions"] = ((policy > 0) <= self.optimal).all(2).mean(1)
        if not self.mdp.outcomes.terminal.any() and len(self.states) <= _MOST_STATES_FOR_GAIN:
            parts = np.array_split(distinct, len(distinct) // 64 + 1)
            found["gain"] = np.concatenate([exact.gain(self.mdp, part) for part in parts])[which]
        if self.true:
            errors = q.reshape(len(self.true), -1, *q.shape[1:]) - np.stack(self.true)[:, None]
            found["rmsve"] = np.sqrt((errors**2).mean((2, 3))).ravel()
        return found


def _rms(x: Array) -> float:
    return float(np.sqrt((x**2).mean()))


class _OnTask(Meter):
    """Evaluates each run on its own task, since the runs may differ in the task's keys."""

    def __init__(self, assembly: Assembly, settings: list[Setting], seeds: range) -> None:
        self.assembly, self.readout, like = assembly, Readout(assembly), assembly.like
        self.seeds = like.new_tensor([*seeds] * len(settings), dtype=torch.int32)
        self.task = Tasks(assembly, settings, seeds)
        self.hyper, self.example = self.task.hyper, self.task({})

    def starts(self, seeds: torch.Tensor, episodes: int) -> Any:
        """First states, with leaves `[runs, episodes, ...]`."""
        count = episodes * max(self.example.reset_draws, 1)
        draws = uniforms(seeds, 0 * seeds, "evaluation start", count).T.to(self.assembly.like)
        return over_runs(
            lambda draws, hyper: over_runs(self.task(hyper).reset, draws),
            draws.reshape(len(seeds), episodes, -1),
            self.hyper,
        )


class GreedyTask(_OnTask):
    """The mean return of greedy episodes, which are fresh at each point."""

    about = EVAL_RETURN

    def __init__(self, assembly: Assembly, settings: list[Setting], seeds: range) -> None:
        super().__init__(assembly, settings, seeds)
        self.episodes, self.cap = assembly.setting.eval.episodes, episode_cap(assembly)
        program = greedy_episodes.program(
            self.task, self.readout.values, self.episodes, self.example.step_draws
        )
        self.program: Program = replace(
            program, on_cpu=lambda: GreedyTask(assembly.on_cpu(), settings, seeds).program
        )
        self.plays: Runs | None = None

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        count = final_episodes(self.assembly, self.cap) if point.last else self.episodes
        rounds = range(math.ceil(count / self.episodes))
        each = torch.cat([self._play(weights, runs, point.at, i) for i in rounds], 2)
        return greedy_metrics(self.assembly, *each[..., :count].mean(2).numpy(force=True))

    def close(self) -> None:
        if self.plays:
            self.plays.close()

    def _play(self, weights: Tree, runs: Runs, at: int, turn: int) -> torch.Tensor:
        """The returns of `eval.episodes` episodes, and their excesses: `[2, runs, episodes]`."""
        seeds = threefry((self.seeds, 0), (torch.full_like(self.seeds, at), turn))[0]
        begin = partial(greedy_episodes.start, like=self.assembly.like)
        start = over_runs(begin, self.starts(seeds, self.episodes))
        context = {"seed": seeds, "weights": weights, "hyper": self.hyper}
        context["gamma"] = self.assembly.like.new_full(seeds.shape, self.assembly.problem.gamma)
        if self.plays is None:
            self.plays = Runs(self.program, start, context, replace(runs.engine, planned=None))
        self.plays.write(start, "state")
        self.plays.write(context, "context")
        self.plays.advance(self.cap)
        return torch.stack([self.plays.read(name) for name in ("total", "excess")]).double()


class StartValue(_OnTask):
    """The learned value of one start state, for prediction on a task that has no model."""

    about = START_VALUE

    def __init__(self, assembly: Assembly, settings: list[Setting], seeds: range) -> None:
        super().__init__(assembly, settings, seeds)
        first = tree_map(lambda x: x[:, 0], self.starts(self.seeds, 1))
        self.start = over_runs(lambda at, hyper: self.task(hyper).observe(at), first, self.hyper)

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        values = over_runs(lambda w, obs: self.readout.values(w, obs[None]), weights, self.start)
        return {"start_value": values.reshape(-1).numpy(force=True)}
