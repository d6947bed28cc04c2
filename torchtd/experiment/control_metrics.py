"""How good the greedy policy is, for runs that act. None of this touches their training."""

import logging
from typing import Any

import numpy as np
import torch

from torchtd import exact
from torchtd.agents import greedy_episodes
from torchtd.engine import Engine, Runs, over_runs
from torchtd.engine.streams import uniforms
from torchtd.envs.maze import MOVES
from torchtd.exact.mdp import Array
from torchtd.experiment.assembly import Assembly
from torchtd.experiment.problems import LONGEST_EPISODE
from torchtd.experiment.readout import Readout
from torchtd.policies import greedy, sample
from torchtd.trees import Tree

log = logging.getLogger(__name__)

DEFAULT_CAP = 1000
_MOST_STATES_FOR_GAIN = 500


def _cap(assembly: Assembly) -> int:
    limit = assembly.problem.time_limit
    usual = limit if limit and limit < LONGEST_EPISODE else DEFAULT_CAP
    return int(assembly.setting["eval.max_steps"] or usual)


def _starts(assembly: Assembly, seeds: list[int], episodes: int) -> torch.Tensor:
    """A task's first states for evaluation, `[runs, episodes, ...]`."""
    task, like = assembly.problem.task, assembly.like
    assert task
    keys = like.new_tensor(seeds, dtype=torch.int32)
    draws = uniforms(keys, 0 * keys, "evaluation start", episodes * task.reset_draws)
    reset = torch.func.vmap(torch.func.vmap(task.reset))
    return reset(draws.T.reshape(len(seeds), episodes, -1).to(like))


def _evaluation_driver(assembly: Assembly, seed: int, episode: int) -> Any:
    from torchtd.envs.gym_bridge import EVALUATION, Driver

    assert assembly.problem.make_env
    return Driver(assembly.problem.make_env, seed, EVALUATION, episode)


class ExactControl:
    """On a finite MDP the greedy policy's return is computed, not sampled."""

    def __init__(self, assembly: Assembly, mdp: exact.MDP) -> None:
        self.mdp, self.readout, self.cap = mdp, Readout(assembly), _cap(assembly)
        self.states = torch.arange(mdp.num_states, device=assembly.like.device)[:, None]
        self.best = exact.optimal_action_values(mdp)
        self.scale = float(np.sqrt(max((self.best**2).mean(), (mdp.outcomes.reward**2).mean())))
        self.optimal = self.best >= self.best.max(1, keepdims=True) - 1e-9 * self.scale
        start = int(mdp.start.argmax())
        if assembly.problem.maze and self.optimal[start, list(MOVES).index("stay")]:
            log.warning("Note: no exit is worth the walk, so staying is optimal. Raise env.gamma.")
        self.differential = assembly.setting["algo.differential"]

    def action_values(self, weights: Tree) -> Array:
        """`[runs, states, actions]`."""
        inputs = self.readout.encoder(self.states)
        parts = self.readout.in_parts(
            lambda w: self.readout.outputs(w, inputs), 64 * len(inputs), weights
        )
        return torch.cat(list(parts)).double().numpy(force=True)

    def __call__(self, weights: Tree, runs: Runs) -> dict[str, Array]:
        q = self.action_values(weights)
        policies = greedy(torch.from_numpy(q)).numpy()
        distinct, which = np.unique(policies, axis=0, return_inverse=True)
        found = {
            "eval_return": exact.expected_return(self.mdp, distinct, self.cap)[which],
            "optimal_actions": ((policies > 0) <= self.optimal).all(2).mean(1),
        }
        if not self.mdp.outcomes.terminal.any() and len(self.states) <= _MOST_STATES_FOR_GAIN:
            parts = np.array_split(distinct, len(distinct) // 64 + 1)
            found["gain"] = np.concatenate([exact.gain(self.mdp, part) for part in parts])[which]
        if not self.differential:
            found["rmsve"] = np.sqrt(((q - self.best) ** 2).mean((1, 2)))
        return found


class GreedyTask:
    """The mean return of greedy episodes, from the same starts at every point."""

    def __init__(self, assembly: Assembly, seeds: list[int]) -> None:
        task, episodes = assembly.problem.task, assembly.setting["eval.episodes"]
        assert task
        self.cap = _cap(assembly)
        self.seeds = torch.tensor(seeds, dtype=torch.int32, device=assembly.like.device)
        self.start = over_runs(greedy_episodes.start, _starts(assembly, seeds, episodes))
        self.program = greedy_episodes.program(task, Readout(assembly).values, episodes)
        self.plays: Runs | None = None

    def __call__(self, weights: Tree, runs: Runs) -> dict[str, Array]:
        if self.plays is None:
            given = {"seed": self.seeds, "weights": weights}
            engine = Engine(runs.engine.compiled, runs.engine.workers, runs.engine.block)
            self.plays = Runs(self.program, self.start, given, engine)
        self.plays.write(self.start, "state")
        self.plays.write(weights, "given", "weights")
        self.plays.advance(self.cap)
        return {"eval_return": self.plays.read("total").double().mean(1).numpy(force=True)}


class GreedyGym:
    """The same, on new Gymnasium environments with seeds of their own."""

    def __init__(self, assembly: Assembly, seeds: list[int]) -> None:
        self.assembly, self.seeds, self.readout = assembly, seeds, Readout(assembly)
        self.cap, self.episodes = _cap(assembly), assembly.setting["eval.episodes"]

    def __call__(self, weights: Tree, runs: Runs) -> dict[str, Array]:
        each = ({name: w[run] for name, w in weights.items()} for run in range(runs.count))
        return {"eval_return": np.array([*map(self._play, each, self.seeds)])}

    def _play(self, weights: Tree, seed: int) -> float:
        device = self.assembly.like.device
        drivers = [_evaluation_driver(self.assembly, seed, i) for i in range(self.episodes)]
        ties, playing, total = np.random.default_rng(seed), drivers, 0.0
        with torch.inference_mode():
            for _ in range(self.cap):
                obs = torch.from_numpy(np.stack([driver.obs for driver in playing])).to(device)
                q = self.readout.values(weights, obs)
                actions = sample(greedy(q), q.new_tensor(ties.random(len(q)))).tolist()
                results = [driver.step(a) for driver, a in zip(playing, actions, strict=True)]
                total += sum(reward for _, reward, _, _ in results)
                playing = [
                    d for d, result in zip(playing, results, strict=True) if not any(result[2:])
                ]
                if not playing:
                    break
        for driver in drivers:
            driver.env.close()
        return total / len(drivers)


class StartValue:
    """Without a model, a prediction shows in the value of one start state."""

    def __init__(self, assembly: Assembly, seeds: list[int]) -> None:
        self.readout, problem, like = Readout(assembly), assembly.problem, assembly.like
        if problem.task:
            self.start = torch.func.vmap(problem.task.observe)(_starts(assembly, seeds, 1)[:, 0])
        else:
            drivers = [_evaluation_driver(assembly, seed, 0) for seed in seeds]
            self.start = torch.tensor(np.stack([d.obs for d in drivers]), device=like.device)
            for driver in drivers:
                driver.env.close()

    def __call__(self, weights: Tree, runs: Runs) -> dict[str, Array]:
        values = over_runs(lambda w, obs: self.readout.values(w, obs[None]), weights, self.start)
        return {"start_value": values.reshape(-1).numpy(force=True)}
