"""Identities that must hold for any setting, on settings drawn at random from fixed seeds."""

import tempfile
from pathlib import Path

import pytest
import torch
from conftest import Result
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from torchtd import train as command
from torchtd.agents import lazy_rows

UNSHRUNK = [Phase.explicit, Phase.generate]  # Each example trains, so shrinking takes minutes.
few, two = (settings(max_examples=count, phases=UNSHRUNK) for count in (4, 2))
seeds, step_sizes = st.integers(0, 10**6), st.sampled_from([0.01, 0.03, 0.1])


def run(words, scratch):
    out = Path(tempfile.mkdtemp(dir=scratch))
    command.main([*words.split(), "dtype=float64", "eval.episodes=0", f"out={out}"])
    return Result(out)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("identities")


@pytest.mark.parametrize(
    "algo",
    [
        *("td", "rg_naive", "gtd2", "tdc", "htd", "proximal_gtd2", "emphatic_tdc"),
        *("sarsa", "expected_sarsa", "greedy_gq", "residual_q", "q_learning"),
    ],
)
@two
@given(seed=seeds, lr=step_sizes, tiles=st.integers(4, 40))
def test_sparse_is_dense(scratch, algo, seed, lr, tiles):
    words = f"algo={algo} env=mountain_car seed={seed} optim.lr={lr} features.tiles={tiles}"
    words += " algo.epsilon=0.5 steps=12 eval_every=12 env.time_limit=7"
    sparse = run(words, scratch)
    dense = run(f"{words} optim.weight_decay=1e-300", scratch)  # It could move any weight.
    assert sparse.weights[0]["weight"].any()
    torch.testing.assert_close(sparse.weights, dense.weights, rtol=1e-10, atol=1e-14)


GRIDS = [
    ("algo=tdc env=baird", "algo.lam", [0, 0.5]),
    ("algo=td env=baird", "algo.n", [1, 3]),
    ("algo=td env=collision", "algo.rho_clip", [1, 2]),
    ("algo=sarsa env=mountain_car", "features.tilings", [2, 8]),
    ("algo=expected_sarsa env=cliff_walking", "algo.epsilon", [0.1, 1]),
    ("algo=etd env=random_walk_1000", "env.gamma", [0.5, 1]),
    ("algo=qrc env=cartpole net.hidden=[3] algo.learning_starts=2", "algo.n", [1, 2]),
]


@pytest.mark.parametrize(("words", "key", "values"), GRIDS)
@two
@given(seed=seeds, data=st.data())
def test_a_grids_row_is_that_setting_alone(scratch, words, key, values, seed, data):
    words += f" seed={seed} steps=8 eval_every=4"
    row, listed = data.draw(st.integers(0, 1)), data.draw(st.permutations(values))
    grid = run(f"{words} {key}={str(listed).replace(' ', '')}", scratch)
    alone = run(f"{words} {key}={listed[row]}", scratch)
    torch.testing.assert_close(grid.weights[row], alone.weights[0])
    for name in alone.metrics.keys() - {"step"}:
        assert_allclose(grid.metrics[name][row], alone.metrics[name][0], rtol=1e-9)


@few
@given(
    seed=seeds,
    n=st.integers(1, 4),
    cut=st.sampled_from(["retrace", "tree_backup", "uncorrected"]),
    frozen=st.floats(-3, 3).map(lambda x: round(x, 2)),
)
@example(seed=0, n=3, cut="retrace", frozen=0)
@example(seed=0, n=3, cut="tree_backup", frozen=0)
def test_a_target_network_that_never_updates_is_a_frozen_copy(scratch, seed, n, cut, frozen):
    """Three steps pay 0, 0 and 1, and every bootstrap is the first value, `frozen`."""
    words = "algo=expected_sarsa algo.policy=fixed algo.behavior=fixed algo.target_every=100000"
    words += " env=gym env.id=environments:LatePay-v0 net=linear env.gamma=1 optim.lr=1 steps=60"
    result = run(f"{words} seed={seed} algo.n={n} algo.cut={cut} net.initial={frozen}", scratch)
    reaching = 0 if n < 3 else 0.25 if cut == "tree_backup" else 1
    assert_allclose(result.weights[0]["weight"][0, 0], frozen + reaching * (1 - frozen), atol=1e-9)


@few
@given(
    seed=seeds,
    algo=st.sampled_from(["td", "tdrc", "etd", "rg", "mc", "q_learning"]),
    scale=st.sampled_from([2.0**-30, 2.0**-10, 2.0**25]),
)
@example(seed=0, algo="td", scale=2.0**21)
@example(seed=0, algo="q_learning", scale=2.0**-30)
def test_scaling_the_rewards_scales_the_values_and_changes_no_verdict(scratch, seed, algo, scale):
    def with_rewards_of(size):
        file = scratch / f"{size}.yaml"
        file.write_text(
            "gamma: 0.9\nstates:\n"
            f"  a: {{actions: {{x: {{to: b}}, y: {{to: end, reward: {-size!r}}}}}}}\n"
            f"  b: {{actions: {{x: {{to: end, reward: {size!r}}}, y: {{to: a}}}}}}\n"
        )
        words = f"algo={algo} env=file env.file={file} seed={seed} steps=40 eval_every=40"
        return run(f"{words} optim.lr=[0.1,0.3,30]", scratch)

    plain, scaled = with_rewards_of(1.0), with_rewards_of(scale)
    for ours, theirs in zip(scaled.weights, plain.weights, strict=True):
        torch.testing.assert_close(ours["weight"] / scale, theirs["weight"])
    for result in (plain, scaled):
        assert [entry["diverged"] for entry in result.summary["settings"]] == [0, 0, 1]


@pytest.mark.parametrize(
    "words",
    [
        "algo=sarsa algo.lam=0.9",
        "algo=mc_control optim.decay_steps=40",
        "algo=td algo.lam=1 env.policy=[0.7,0.3] algo.epsilon=0.5 algo.emphasis=true",
        "algo=retrace_q algo.error=huber algo.learning_starts=9 steps=null episodes=6",
    ],
)
def test_rows_that_are_updated_lazily_are_those_that_are_updated_at_once(train, monkeypatch, words):
    words = (
        "env=cartpole env.time_limit=11 features.tilings=2 features.tiles=1 optim.lr=0.1 steps=60 "
        f"eval_every=20 eval.episodes=0 num_seeds=2 dtype=float64 engine=eager {words}"
    )
    at_once = train(words)
    monkeypatch.setattr(lazy_rows, "FROM_WEIGHTS", 0)
    lazily = train(words)
    assert "lazy" in torch.load(lazily.path / "checkpoint.pt")["runs"]["state"][0]["learner"]
    assert at_once.weights[0]["weight"].any()
    torch.testing.assert_close(lazily.weights, at_once.weights, rtol=1e-9, atol=1e-12)
