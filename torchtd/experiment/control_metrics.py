"""How good the greedy policy is, for runs that act. None of this touches their training."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchtd import exact, policies
from torchtd.agents import greedy_episodes
from torchtd.engine import Runs, over_runs
from torchtd.engine.streams import threefry, uniforms
from torchtd.envs.maze import MOVES
from torchtd.exact.control import policy_action_values
from torchtd.exact.mdp import Array
from torchtd.experiment.assembly import Assembly
from torchtd.experiment.meter import Meter, Point
from torchtd.experiment.problems import LONGEST_EPISODE
from torchtd.experiment.readout import Readout
from torchtd.experiment.settings import Setting
from torchtd.policies import greedy
from torchtd.trees import Tree

log = logging.getLogger(__name__)

DEFAULT_CAP = 1000
_MOST_STATES_FOR_GAIN = 500
_FINAL_SHARE, _MOST_FINAL_STEPS = 0.2, 20_000


def episode_cap(assembly: Assembly) -> int:
    limit = assembly.problem.time_limit
    usual = limit if limit and limit < LONGEST_EPISODE else DEFAULT_CAP
    return int(assembly.setting["eval.max_steps"] or usual)


def final_episodes(assembly: Assembly, length: float) -> int:
    """How many episodes of about this length the last point gets. It is the one that is quoted,
    and ten hands of Blackjack would say nothing."""
    setting = assembly.setting
    budget = setting["steps"] or setting["episodes"] * length
    fitting = int(min(_FINAL_SHARE * budget, _MOST_FINAL_STEPS) / length)
    return int(max(setting["eval.final_episodes"] or fitting, setting["eval.episodes"]))


def _starts(assembly: Assembly, seeds: torch.Tensor, episodes: int) -> torch.Tensor:
    """A task's first states for evaluation, `[runs, episodes, ...]`."""
    task = assembly.problem.task
    assert task
    draws = uniforms(seeds, 0 * seeds, "evaluation start", episodes * task.reset_draws)
    reset = torch.func.vmap(torch.func.vmap(task.reset))
    return reset(draws.T.reshape(len(seeds), episodes, -1).to(assembly.like))


class ExactControl(Meter):
    """On a finite MDP the greedy policy's return is computed, not sampled.

    Attributes:
        scale: the size of each setting's true values and rewards, for judging divergence.
    """

    def __init__(self, assembly: Assembly, mdp: exact.MDP, settings: list[Setting]) -> None:
        self.mdp, self.readout, self.cap = mdp, Readout(assembly), episode_cap(assembly)
        self.states = torch.arange(mdp.num_states, device=assembly.like.device)[:, None]
        self.best = exact.optimal_action_values(mdp)
        size = max(_rms(self.best), _rms(mdp.outcomes.reward))
        self.optimal = self.best >= self.best.max(1, keepdims=True) - 1e-9 * size
        start = int(mdp.start.argmax())
        if assembly.problem.maze and self.optimal[start, list(MOVES).index("stay")]:
            log.warning("Note: no exit is worth the walk, so staying is optimal. Raise env.gamma.")
        self._known: dict[tuple[str, float], Array] = {}
        self.true = None
        self.scale = np.full(len(settings), size)
        if not assembly.setting["algo.differential"]:
            true = [self._to_learn(setting) for setting in settings]
            self.true = true if np.isfinite(true[0]).all() else None
            self.scale = np.fmax(self.scale, [_rms(q) for q in true])
            if assembly.setting["algo.lam"] or assembly.setting["algo.n"] > 1:
                # Long returns are first those of a policy that is still close to uniform.
                self.scale = np.fmax(self.scale, _rms(self._of_policy("epsilon_greedy", 1)))

    def _to_learn(self, s: Setting) -> Array:
        """The action values of the setting's target policy, once any schedule has ended."""
        if s["algo.policy"] == "greedy" or s["eval.against"] == "optimal":
            return self.best
        if s["algo.policy"] == "fixed":
            return self._of_policy("target", 0)
        if s["algo.behavior"] == "fixed":
            return self._of_policy("behavior", 0)
        key = "algo.temperature" if s["algo.behavior"] == "softmax" else "algo.epsilon"
        return self._of_policy(s["algo.behavior"], s[key])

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
        chosen = greedy(torch.from_numpy(q)).numpy()
        distinct, which = np.unique(chosen, axis=0, return_inverse=True)
        found = {
            "eval_return": exact.expected_return(self.mdp, distinct, self.cap)[which],
            "optimal_actions": ((chosen > 0) <= self.optimal).all(2).mean(1),
        }
        if not self.mdp.outcomes.terminal.any() and len(self.states) <= _MOST_STATES_FOR_GAIN:
            parts = np.array_split(distinct, len(distinct) // 64 + 1)
            found["gain"] = np.concatenate([exact.gain(self.mdp, part) for part in parts])[which]
        if self.true:
            errors = q.reshape(len(self.true), -1, *q.shape[1:]) - np.stack(self.true)[:, None]
            found["rmsve"] = np.sqrt((errors**2).mean((2, 3))).ravel()
        return found


def _rms(x: Array) -> float:
    return float(np.sqrt((x**2).mean()))


class GreedyTask(Meter):
    """The mean return of greedy episodes, which are fresh at each point."""

    def __init__(self, assembly: Assembly, seeds: list[int]) -> None:
        task, self.episodes = assembly.problem.task, assembly.setting["eval.episodes"]
        assert task
        self.assembly, self.cap = assembly, episode_cap(assembly)
        self.seeds = torch.tensor(seeds, dtype=torch.int32, device=assembly.like.device)
        self.program = greedy_episodes.program(task, Readout(assembly).values, self.episodes)
        self.plays: Runs | None = None

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        count = final_episodes(self.assembly, self.cap) if point.last else self.episodes
        rounds = range(math.ceil(count / self.episodes))
        returns = torch.cat([self._play(weights, runs, point.at, i) for i in rounds], 1)
        return {"eval_return": returns[:, :count].mean(1).numpy(force=True)}

    def _play(self, weights: Tree, runs: Runs, at: int, turn: int) -> torch.Tensor:
        """The returns of `eval.episodes` episodes, `[runs, episodes]`."""
        seeds = threefry((self.seeds, 0), (torch.full_like(self.seeds, at), turn))[0]
        start = over_runs(greedy_episodes.start, _starts(self.assembly, seeds, self.episodes))
        given = {"seed": seeds, "weights": weights}
        if self.plays is None:
            self.plays = Runs(self.program, start, given, replace(runs.engine, planned=None))
        self.plays.write(start, "state")
        self.plays.write(given, "given")
        self.plays.advance(self.cap)
        returns: torch.Tensor = self.plays.read("total").to(torch.float64, copy=True)
        return returns


class StartValue(Meter):
    """Without a model, a prediction shows in the value of one start state."""

    def __init__(self, assembly: Assembly, seeds: list[int]) -> None:
        assert assembly.problem.task
        self.readout, keys = Readout(assembly), assembly.like.new_tensor(seeds, dtype=torch.int32)
        self.start = torch.func.vmap(assembly.problem.task.observe)(
            _starts(assembly, keys, 1)[:, 0]
        )

    def __call__(self, weights: Tree, runs: Runs, point: Point) -> dict[str, Array]:
        values = over_runs(lambda w, obs: self.readout.values(w, obs[None]), weights, self.start)
        return {"start_value": values.reshape(-1).numpy(force=True)}
