"""Random streams, optimizers, batching and compiling."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import torchtd
from torchtd.engine import Engine, Program, Runs
from torchtd.engine.native import toolchain
from torchtd.engine.streams import threefry, uniforms
from torchtd.envs.sampling import Categorical
from torchtd.errors import InputError


@pytest.mark.parametrize(
    ("rounds", "word", "expected"),
    [
        (13, 0, (0x9D1C5EC6, 0x8BD50731)),
        (20, 0, (0x6B200159, 0x99BA4EFE)),
        (20, -1, (0x1CB996FC, 0xBB002BE7)),
    ],
)
def test_threefry_gives_random123s_known_answers(rounds, word, expected):
    x = torch.tensor(word, dtype=torch.int32)
    assert tuple(int(y) % 2**32 for y in threefry((x, word), (x, x), rounds)) == expected


def test_streams_are_uniform_and_unrelated():
    steps, zero = torch.arange(50_000, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    streams = torch.cat([
        uniforms(zero, steps, "env", 5),
        uniforms(zero + 1, steps, "env", 1),
        uniforms(zero, steps + 1, "env", 1),
        uniforms(zero, steps, "action", 1),
        uniforms(steps + 2, zero, "env", 1),
    ])  # fmt: skip
    assert min(stats.kstest(stream, "uniform").pvalue for stream in streams) > 1e-3
    assert (torch.corrcoef(streams) - torch.eye(9)).abs().max() < 0.02
    assert torch.equal(uniforms(zero, steps, "env", 2), streams[:2])


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(0, 99))
def test_categorical_draws_have_the_given_probabilities(sizes, seed):
    rng = np.random.default_rng(seed)
    group = np.repeat(range(len(sizes)), sizes)
    prob = np.concatenate([rng.dirichlet(np.ones(size)) for size in sizes])
    table = Categorical(group, prob, {"entry": np.arange(len(prob))}, torch.zeros(()))
    draw = torch.func.vmap(table.draw, (None, 0))
    for g in range(len(sizes)):
        entries = draw(torch.tensor(float(g)), torch.arange(2000) / 2000)["entry"].long()
        assert_allclose(
            np.bincount(entries, minlength=len(prob)) / 2000, prob * (group == g), atol=1e-3
        )


@pytest.mark.parametrize(
    "words",
    [
        "algo=tdrc env=collision algo.lam={}",
        "algo=etd env=random_walk net=mlp optim=adam algo.emphasis_beta={}",
        "algo=qrc env=cartpole net.hidden=[4] algo.learning_starts=5 "
        "eval.max_steps=9 algo.epsilon={}",
        "algo=sarsa env=maze optim.momentum={}",
        "algo=td env=boyan optim.decay_steps={}e2",
    ],
)
def test_a_run_in_a_grid_is_that_run_alone(train, words):
    common = "steps=30 eval_every=15 dtype=float64"
    listed = words.format("[0,0.5]").replace("[0,0.5]e2", "[0,50]")
    grid = train(f"{listed} optim.lr=[0.01,0.02] num_seeds=3 {common}")
    for index, (value, lr) in ((1, (0, 0.02)), (2, (0.5, 0.01))):
        params = grid.summary["settings"][index]["params"]
        if list(params).index("optim.lr") == 0:
            index = 3 - index
        alone = train(f"{words.format(value)} optim.lr={lr} seed=2 {common}").metrics
        for name in alone.keys() - {"step"}:
            assert_allclose(grid.metrics[name][index, 2], alone[name][0, 0], atol=1e-10)


@pytest.mark.parametrize("net", ["linear", "mlp"])
def test_an_overflow_is_counted_and_leaves_the_rest_untouched(train, net):
    words = f"algo=td env=random_walk net={net} steps=60 num_seeds=4"
    mixed, sound = train(f"{words} optim.lr=[0.01,1e30]"), train(f"{words} optim.lr=[0.01,0.02]")
    assert_array_equal(mixed.metrics["rmsve"][0], sound.metrics["rmsve"][0])
    assert [s["diverged"] for s in mixed.summary["settings"]] == [0, 4]
    assert mixed.summary["settings"][1]["final"]["rmsve"]["mean"] is None


def test_a_budget_in_episodes_stops_each_run_at_its_own_step(train):
    by_episodes = train("algo=td env=a_split episodes=6 num_seeds=3").metrics
    assert_array_equal(
        by_episodes["w1"],
        train("algo=td env=a_split steps=12 eval_every=2 num_seeds=3").metrics["w1"],
    )
    many, one = (
        train(f"algo=sarsa env=maze episodes=4 algo.epsilon=0.8 {w}").metrics
        for w in ("num_seeds=4", "seed=3")
    )
    assert_array_equal(many["episode_length"][0, 3], one["episode_length"][0, 0])
    assert len(set(many["episode_length"][0, :, 1])) > 1


@pytest.mark.parametrize(
    "words",
    [
        "algo=tdc env=baird num_seeds=70 optim.lr=[0.005,0.001]",
        "algo=tdrc env=collision algo.lam=0.5 algo.emphasis=true optim=adagrad",
        "algo=sarsa env=mountain_car num_seeds=3 algo.explore_steps=40 eval.episodes=0",
        "algo=dqn env=cartpole net.hidden=[8] num_seeds=3 algo.n=2 algo.replay=20 "
        "algo.learning_starts=5 algo.target_every=7 algo.explore_steps=40 eval.max_steps=20",
        "algo=q_learning env=maze num_seeds=3 episodes=3 env.time_limit=20",
        "algo=td env=boyan net=custom net._target_=networks.Inverting optim.lr=1e-4",
        # Here the last block is not full, and its runs finish their episodes at different steps.
        "algo=q_learning env=gym env.id=FrozenLake-v1 optim.lr=0.1 num_seeds=3 block_runs=2 "
        "episodes=3 eval.episodes=0 num_envs=2",
        # Here part of the state is the same in every run.
        "algo=greedy_gq env=baird num_seeds=4",
        # Here the observation and the state are one tensor, carried twice.
        "algo=q_learning env=mountain_car num_seeds=2 algo.replay=9 eval.episodes=0",
    ],
)
def test_compiled_is_eager(train, words):
    words += " dtype=float64" + " steps=60 eval_every=20" * ("episodes=3" not in words)
    native, eager = train(f"{words} engine=compiled"), train(f"{words} engine=eager")
    assert native.summary["engine"] == "compiled"
    for name, values in eager.metrics.items():
        assert_allclose(native.metrics[name], values, rtol=1e-8, atol=1e-10)


def test_compiled_code_is_reused_until_the_graph_changes(population, monkeypatch, caplog):
    def is_compiled(words):
        runs = population(f"algo=td env=boyan net=custom net._target_=networks.plain {words}")
        runs.start(Engine(compiled=True), None)
        return runs.runs.engine.compiled

    assert is_compiled("steps=10")
    monkeypatch.setattr(toolchain, "compiler", list)
    assert is_compiled("steps=20 seed=5 optim.lr=0.001")
    monkeypatch.setattr(torch.nn.Tanh, "forward", lambda self, x: x.sin())
    assert not is_compiled("steps=10")
    assert "Training eagerly, as no C++ compiler was found." in caplog.text


@pytest.mark.parametrize("network", ["Branching", "dropout"])
def test_a_network_that_cannot_be_batched_trains_run_by_run(train, population, caplog, network):
    words = f"algo=tdc env=boyan steps=15 net=custom net._target_=networks.{network}"
    population(words).start(Engine(compiled=True), None)
    assert "Training eagerly" in caplog.text
    assert "run by run" in caplog.text
    three = train(f"{words} num_seeds=3")
    assert_allclose(
        three.metrics["rmsve"][0, 2], train(f"{words} seed=2").metrics["rmsve"][0, 0], rtol=1e-5
    )


@pytest.mark.parametrize("runs_that_fit", [0, 1])
def test_a_lack_of_memory_is_not_blamed_on_the_step(caplog, runs_that_fit):
    calls = itertools.count()

    def step(state, context, noise):
        torch.empty(2**60 if next(calls) >= runs_that_fit else 1, dtype=torch.uint8)
        return {}

    seeds = torch.arange(3, dtype=torch.int32)
    with pytest.raises(InputError, match=r"^Out of memory .* smaller chunk_runs"):
        Runs(Program(step, {}), {"step": 0 * seeds}, {"seed": seeds}, Engine())
    assert "batching failed" not in caplog.text


def test_buffers_and_frozen_layers_are_each_seeds_own_and_stay_put(train):
    words = "algo=tdrc env=boyan net=custom net._target_=networks.Frozen num_seeds=2"
    short, long = train(f"{words} steps=1"), train(f"{words} steps=20")
    for name in ("mix", "frozen.weight"):
        assert torch.equal(short.weights[0][name], long.weights[0][name])
        assert not torch.equal(*long.weights[0][name])
    agent = torchtd.load(long.path, seed=1)
    assert torch.equal(agent.network.mix, long.weights[0]["mix"][1])


@pytest.mark.parametrize("compiled", [True, False])
def test_a_feeder_runs_before_each_step_under_the_callers_settings_and_may_fail(compiled):
    seeds = torch.arange(3, dtype=torch.int32)
    program = Program(lambda state, context, noise: {"x": 10 * state["x"] + context["y"]}, {})
    state, context = {"step": 0 * seeds, "x": torch.zeros(3)}, {"seed": seeds, "y": torch.zeros(3)}
    runs = Runs(program, state, context, Engine(compiled, block=2, required=compiled))

    def feeder(rows, leaf):
        def feed():
            assert torch.is_grad_enabled() and torch.tensor(1e-20) * 1e-20 > 0
            if leaf("state", "step")[0] == 3:
                raise KeyError("too late")
            leaf("context", "y").copy_(leaf("state", "step") + torch.tensor(rows))
            return True

        return feed

    runs.advance_fed(3, feeder)
    assert runs.read("x").tolist() == [12, 123, 234]
    with pytest.raises(KeyError, match="too late"):
        runs.advance_fed(2, feeder)
    assert runs.read("step").tolist() == [3, 3, 3]


def test_leaves_that_trade_places_in_the_compiled_loop_both_survive():
    def swap(state, context, noise):
        return {"a": state["b"], "b": state["a"], "c": state["c"].roll(1) + state["a"]}

    seeds = torch.arange(3, dtype=torch.int32)
    state = {"step": 0 * seeds} | dict(zip("abc", torch.randn(3, 3, 5), strict=True))
    native, eager = (
        Runs(Program(swap, {}), state, {"seed": seeds}, Engine(c)) for c in (True, False)
    )
    for runs in (native, eager):
        runs.advance(3)
    assert native.engine.compiled
    torch.testing.assert_close(native.read(), eager.read())
    assert torch.equal(native.read("a"), state["b"])


@pytest.mark.parametrize(
    "words",
    [
        "algo=qrc env=cartpole net.hidden=[40,24] algo.batch_size=20 algo.learning_starts=2",
        pytest.param("algo=qrc_lambda env=minatar", marks=pytest.mark.long),
        pytest.param("algo=dqn env=minatar algo.learning_starts=2", marks=pytest.mark.long),
        pytest.param("algo=mc_control env=acrobot env.time_limit=9", marks=pytest.mark.long),
    ],
)
def test_compiled_is_eager_in_float32_whose_products_go_to_another_library(train, words):
    words += " optim=sgd optim.lr=0.001 steps=20 eval.episodes=0 num_seeds=2"
    native, eager = (train(f"{words} engine={x}") for x in ("compiled", "eager"))
    first = train(f"{words} optim.lr=0").weights[0]
    moves = ({k: x - first[k] for k, x in each.weights[0].items()} for each in (native, eager))
    torch.testing.assert_close(*moves, rtol=1e-2, atol=2e-6)
    assert native.final("weight_norm")[0, 0] != native.metrics["weight_norm"][0, 0, 0]
