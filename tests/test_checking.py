"""The check of each newly compiled loop against the eager one.

Compiling a training step takes many seconds. So most tests here interpret the graph that would
have been compiled, and miscompile it by tracing a step with a fault in it.
"""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch import nn

from torchtd.agents import trailing
from torchtd.agents.finite_sources import Sampled
from torchtd.agents.replay import Replay
from torchtd.agents.worlds import External, Simulated
from torchtd.engine import Engine, Program, Runs
from torchtd.engine.native import loop
from torchtd.engine.program import overwrite
from torchtd.errors import InputError
from torchtd.optim.stock import PureOptimizer

COMPILED = Engine(compiled=True)
DQN = (
    "algo=dqn env=cartpole net=linear features=scaled optim=sgd optim.lr=0.1 algo.replay=50 "
    "algo.learning_starts=1000000"
)
SARSA = "algo=sarsa env=cartpole net=linear features=scaled"
FROZEN_LAKE = "algo=q_learning env=gym env.id=FrozenLake-v1 net=linear optim=sgd"


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHTD_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def interpreted(monkeypatch):
    """Replaces the compiler. `self.graph` of each loop then runs as it is."""

    def load(self, folder):
        def run(inputs):
            count, *flat = inputs
            for _ in range(count):
                overwrite(flat, self.graph(*flat))

        self.run = run

    monkeypatch.setattr(loop.CompiledLoop, "build", lambda self, folder: None)
    monkeypatch.setattr(loop.CompiledLoop, "load", load)


@pytest.fixture
def miscompile(monkeypatch):
    """Gives compiled loops, but not eager ones, `fault(usual, *args)` for a function."""

    def install(owner, name, fault):
        usual, trace = getattr(owner, name), loop.trace

        def faulty_trace(*args):
            with patch.object(owner, name, lambda *a, **k: fault(usual, *a, **k)):
                return trace(*args)

        monkeypatch.setattr(loop, "trace", faulty_trace)

    return install


def longer_step(usual, self, make, step, state):
    return usual(self, make, replace(step, sizes=[1.01 * x for x in step.sizes]), state)


def no_replayed_reward(usual, *args):
    window = usual(*args)
    return window._replace(reward=0 * window.reward)


def no_target_copy(usual, due, new, old):
    copies = new and all(name.startswith("target_network.") for name in old)
    return old if copies else usual(due, new, old)


def no_termination(usual, *args):
    outcome, state = usual(*args)
    return outcome._replace(terminated=outcome.terminated & False), state


def no_reward(usual, *args):
    batch, *rest = usual(*args)
    return batch._replace(reward=0 * batch.reward), *rest


def no_truncation(usual, *args):
    outcome, state = usual(*args)
    return outcome._replace(ended=outcome.terminated), state


def no_stopping(usual, self, *args):
    return usual(replace(self, running=None), *args)


FAULTS = {
    "update": (DQN, PureOptimizer, "step", longer_step),
    "replay": (DQN, Replay, "sample", no_replayed_reward),
    "target copy": (f"{DQN} algo.target_every=100000", trailing, "choose", no_target_copy),
    "termination": (SARSA, Simulated, "step", no_termination),
    "time limit": (SARSA, Simulated, "step", no_truncation),
    "Gymnasium's termination": (FROZEN_LAKE, External, "step", no_termination),
    "rare reward": ("algo=td env=collision", Sampled, "step", no_reward),
    "last episode": ("algo=td env=random_walk episodes=9", Program, "advance", no_stopping),
    # This run's weights and step size are 0, but the same code would serve other runs.
    "idle update": ("algo=td env=random_walk optim.lr=0", PureOptimizer, "step", longer_step),
}


@pytest.mark.parametrize("where", FAULTS)
def test_a_fault_that_a_runs_first_steps_would_hide_is_found(
    population, interpreted, miscompile, caplog, where
):
    words, *fault = FAULTS[where]
    miscompile(*fault)
    runs = population(words)
    runs.start(COMPILED, None)
    assert not runs.runs.engine.compiled
    assert "Training eagerly, as the compiled loop disagrees with the eager one" in caplog.text


@pytest.mark.long
def test_machine_code_that_is_wrong_only_after_the_warm_up_is_refused(population, miscompile):
    miscompile(PureOptimizer, "step", longer_step)
    with pytest.raises(InputError, match="first steps, learner/weights/value"):
        population(DQN).start(replace(COMPILED, required=True), None)


def test_a_sound_loop_passes_and_its_runs_are_left_as_they_were(population, interpreted):
    words = f"{DQN} num_seeds=3 episodes=5"
    checked, eager = population(words), population(words)
    generator = torch.get_rng_state()
    checked.start(replace(COMPILED, required=True), None)
    assert torch.equal(torch.get_rng_state(), generator)
    eager.start(Engine(), None)
    for each in (checked, eager):
        each.advance(2, 3)
    torch.testing.assert_close(checked.runs.read(), eager.runs.read(), rtol=1e-6, atol=1e-9)


class Tied(nn.Linear):
    """All actions have the same value but for rounding, whatever the weights."""

    def __init__(self, obs_shape, num_outputs):
        super().__init__(*obs_shape, 1)
        self.num_outputs = num_outputs

    def forward(self, obs):
        value = super().forward(obs)
        return torch.cat([value * k / k for k in (0.3, 1.7, 11)[: self.num_outputs]], -1)


def test_a_tie_that_the_loops_break_differently_is_no_mismatch(
    population, interpreted, miscompile, monkeypatch
):
    def reversed_actions(usual, self, obs):
        return usual(self, obs).flip(-1)

    words = "algo=sarsa env=cartpole net=custom net._target_=test_checking.Tied num_seeds=16"
    words += " algo.epsilon=0 algo.explore_steps=0"
    miscompile(Tied, "forward", reversed_actions)
    tied, eager = population(words), population(words)
    tied.start(replace(COMPILED, required=True), None)
    eager.start(Engine(), None)
    for each in (tied, eager):
        each.advance(20, 20)
    assert not torch.allclose(*(x.runs.read("source", "world", "at") for x in (tied, eager)))

    miscompile(PureOptimizer, "step", longer_step)  # The ties must not excuse everything.
    with pytest.raises(InputError, match="disagrees"):
        population(words).start(replace(COMPILED, required=True), None)


def growth(factor):
    return Program(lambda state, context, noise: {"x": factor * state["x"] + context["y"]}, {})


def start(program, engine=COMPILED):
    seeds = torch.arange(200, dtype=torch.int32)
    state, y = {"step": 0 * seeds, "x": torch.zeros(200)}, torch.zeros(200)
    return Runs(program, state, {"seed": seeds, "y": y}, engine)


@pytest.mark.parametrize(("draws", "trusted"), [(1, True), (2, False)])
def test_a_mismatch_in_the_last_run_counts_if_it_recurs(interpreted, monkeypatch, draws, trusted):
    usual, seeds = loop.CompiledLoop.__call__, set()

    def call(self, flat, count):
        usual(self, flat, count)
        seeds.add(int(flat[2][0]))  # Each draw has seeds of its own.
        flat[1][-1] += len(seeds) <= draws
        return flat

    monkeypatch.setattr(loop.CompiledLoop, "__call__", call)
    assert start(growth(0.5)).engine.compiled == trusted


def test_a_loop_that_is_right_for_only_one_step_is_found(interpreted, monkeypatch):
    usual = loop.CompiledLoop.__call__
    monkeypatch.setattr(loop.CompiledLoop, "__call__", lambda self, flat, _: usual(self, flat, 1))
    assert not start(growth(0.5)).engine.compiled


def test_what_rounding_leaves_of_zero_is_no_mismatch(interpreted, miscompile):
    def cancel(y):
        return 0.7 * y - 0.7 * y

    maths = SimpleNamespace(cancel=cancel)
    miscompile(maths, "cancel", lambda usual, y: (0.7 * y.double() - 0.7 * y).float())
    program = Program(lambda state, context, noise: {"x": maths.cancel(context["y"])}, {})
    assert start(program).engine.compiled


def test_steps_that_give_only_nan_prove_nothing(interpreted, caplog, tmp_path):
    assert not start(growth(torch.nan)).engine.compiled
    assert "every step of the check gave NaN" in caplog.text
    assert not list(tmp_path.rglob("verdict.json"))
