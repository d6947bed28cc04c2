"""Replay, sparse updates, acting and features."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from torchtd import Transition
from torchtd.agents.replay import Replay
from torchtd.agents.source import Moment
from torchtd.features import Aggregation, Dense, Fourier, Tiles
from torchtd.losses import NStep, SemiGradient
from torchtd.nets import Conv, Linear
from torchtd.trees import Write, tree_map


def written(old, new):
    return old.index_put((new.rows,), new.values) if isinstance(new, Write) else new


@given(
    st.lists(
        st.sampled_from(["goes on"] * 3 + ["terminated", "truncated"]), min_size=1, max_size=14
    ),
    st.integers(4, 9),
)
def test_every_replayed_window_is_a_stretch_of_one_episode(ends, capacity):
    """Step t observes 10t, reaches 10(t + 1) or a final 10t + 5, and pays 2ᵗ."""
    replay, state = Replay(capacity, 64, 3, ()), None
    for t, end in enumerate(ends):
        reached, first = (
            10 * t + (10 if end == "goes on" else 5),
            t == 0 or ends[t - 1] != "goes on",
        )
        numbers = [10 * t], 2.0**t, float(end != "terminated"), [reached]
        step = Transition(*(torch.tensor([x]) for x in numbers), first=torch.tensor([first]))
        state = state or replay.initial_state(step)
        state = tree_map(written, state, replay.add(state, step))
    window = replay.sample(state, step, torch.arange(64) / 64)
    folded = NStep(3).fold(window, SemiGradient(Linear(1)))
    assert folded.weight.mean() == pytest.approx(1)
    counted = folded.map(lambda x: x[folded.weight > 0])
    starts = (counted.obs[:, 0] // 10).tolist()
    assert set(starts) == set(range(min(starts), len(ends)))
    for t, reward, discount, reached in zip(starts, *counted[1:4], strict=True):
        last = next(
            k for k in range(t, t + 3) if k in (t + 2, len(ends) - 1) or ends[k] != "goes on"
        )
        assert reward == sum(2.0**k for k in range(t, last + 1))
        assert discount == (ends[last] != "terminated")
        assert not discount or reached == 10 * last + (10 if ends[last] == "goes on" else 5)


@pytest.mark.parametrize(
    "method",
    [
        "sarsa",
        "greedy_gq optim=adagrad",
        "residual_q",
        "q_learning algo.n=3 algo.replay=20 algo.batch_size=4",
    ],
)
def test_updating_active_rows_is_the_dense_update(train, population, method):
    """The car moves so slowly that S and S′ share most of their tiles."""
    words = f"algo={method} env=mountain_car steps=60 eval.episodes=0 dtype=float64 num_seeds=2"
    assert population(words).assembly.sparse
    sparse, dense = train(words), train(f"{words} features.sparse=false")
    assert not population(f"{words} features.sparse=false").assembly.sparse
    assert_allclose(sparse.weights[0]["weight"].mT, dense.weights[0]["weight"], atol=1e-12)


@pytest.mark.parametrize(
    "words", ["algo.lam=0.5", "optim=adam", "optim.momentum=0.5", "algo.rule=tdrc"]
)
def test_updates_are_dense_where_sparse_ones_would_be_wrong(population, words):
    assert not population(f"algo=q_learning env=mountain_car {words}").assembly.sparse


def test_ratios_describe_the_draw_and_epsilon_follows_its_schedule(population):
    runs = population("algo=q_learning env=cliff_walking algo.epsilon=0.2 algo.explore_steps=100")
    context = runs.first_run()[1]

    def choice(step, uniform):
        now = Moment(
            torch.tensor(step),
            context,
            {"reset": torch.zeros(1), "action": torch.tensor([uniform])},
        )
        source = runs.assembly(context["hyper"], now.step)[0]
        chosen = source.start(now, lambda obs: torch.tensor([[1.0, 1, 0, 0]]))["choice"]
        return [chosen[key].item() for key in ("action", "behavior_prob", "target_prob")]

    assert_allclose(choice(0, 0.6), [2, 0.25, 0])
    assert_allclose(choice(50, 0.6), [1, 0.35, 0.5])
    assert_allclose(choice(500, 0.96), [3, 0.05, 0])


def test_the_target_network_lags_and_learning_waits(train):
    words = "algo=dqn env=cartpole net.hidden=[4] algo.target_every=10"
    words += " algo.n=1 algo.learning_starts=4 eval.episodes=0"
    at_10, at_14 = (train(f"{words} steps={steps} eval_every=1") for steps in (10, 14))
    saved = torch.load(at_14.path / "checkpoint.pt")["runs"]["state"][0]["learner"]
    assert torch.equal(saved["weights"]["target_network.head.bias"], at_10.weights[0]["head.bias"])
    assert (np.diff(at_14.metrics["weight_norm"][0, 0]) != 0).tolist() == [False] * 4 + [True] * 10


def test_on_baird_q_learning_diverges_and_greedy_gq_does_not(train):
    q, gq = (
        train(f"algo={algo} env=baird steps=5000 num_seeds=4")
        for algo in ("q_learning", "greedy_gq")
    )
    assert q.summary["settings"][0]["diverged"] == 4
    assert gq.metrics["weight_norm"].max() < 30


def test_the_maze_is_solved_and_drawn(train, capsys):
    result = train("algo=q_learning env=maze num_seeds=4")
    assert result.final("optimal_actions").tolist() == [[1] * 4]
    assert_allclose(result.final("eval_return"), 1 - 0.1 * 5)
    printed = capsys.readouterr().out
    assert "A→" in printed or "A↓" in printed
    assert "  3   4  right" in printed


@pytest.mark.parametrize(
    "method",
    [
        "expected_sarsa algo.behavior=softmax algo.temperature=0.2",
        "sarsa algo.policy=greedy algo.n=2",
        "expected_sarsa algo.policy=greedy algo.behavior=fixed algo.lam=0.3",
        "tree_backup_q algo.n=3 algo.replay=200",
        *("retrace_q", "abq", "mc_control", "gq", "residual_q", "emphatic_q"),
    ],
)
def test_methods_learn_a_corridor(train, tmp_path, method):
    (tmp_path / "maze.txt").write_text("V A . E")
    words = f"env=maze env.file={tmp_path / 'maze.txt'} env.time_limit=8 algo.epsilon=0.5"
    result = train(f"algo={method} {words} optim.lr=0.15 steps=350 eval_every=350 num_seeds=7")
    assert np.median(result.final("eval_return")) == pytest.approx(0.9)


@given(st.lists(st.floats(-2, 3) | st.just(float("nan")), min_size=2, max_size=2))
def test_each_tiling_has_one_active_tile_of_its_own(point):
    tiles = Tiles([0, 0], [1, 1], tilings=8, tiles=8)
    assert (tiles(torch.tensor([point])) // 81).tolist() == [list(range(8))]
    assert Dense(tiles)(torch.tensor([point])).sum() == 8


def test_tilings_are_offset_asymmetrically():
    shifted = Tiles([0, 0], [8, 8])(torch.tensor([[0.6, 0.3]]))[0] % 81
    assert shifted.tolist() == [
        9 * (0.6 + k / 8 >= 1) + (0.3 + 3 * k % 8 / 8 >= 1) for k in range(8)
    ]


def test_fourier_and_aggregation():
    x = torch.tensor([[1.0, 3.0]])
    assert_allclose(
        Fourier([0, 0], [4, 3], order=1)(x), [[1, -1, 0.5**0.5, -(0.5**0.5)]], atol=1e-6
    )
    assert Aggregation([0, 0], [4, 3], bins=5)(x).item() == 1 * 5 + 4


def test_the_conv_net_convolves():
    net, images = Conv((5, 6, 2), channels=3), torch.randn(4, 5, 6, 2)
    linear = net.filters[0]
    maps = torch.conv2d(images.permute(0, 3, 1, 2), linear.weight.view(3, 2, 3, 3), linear.bias)
    torch.testing.assert_close(net(images), net.mlp(maps.relu().permute(0, 2, 3, 1)))
