"""A score says what it seems to say."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_report import rows

import torchtd
from torchtd import report, reproduce
from torchtd.errors import InputError


@pytest.mark.parametrize("env", ["cartpole net=linear", "gym env.id=Blackjack-v1"])
def test_each_point_plays_fresh_episodes(train, env):
    returns = train(f"algo=q_learning env={env} optim.lr=0 steps=6 eval_every=1").metrics
    assert len(set(returns["eval_return"].ravel())) > 3


def test_the_last_point_plays_enough_episodes(train):
    words = "algo=q_learning env=gym env.id=environments:Lever-v0 optim.lr=0 num_seeds=8"
    returns = train(f"{words} steps=250 eval_every=125 eval.episodes=1").metrics["eval_return"][0]
    assert set(returns[:, :2].ravel()) == {0, 1}
    assert_allclose(returns[:, 2] * 50, (returns[:, 2] * 50).round(), atol=1e-4)
    assert abs(returns[:, 2] - 0.5).max() < 0.25


@pytest.mark.parametrize(
    ("words", "worth"),
    [
        ("algo=q_learning algo.epsilon=1", 1),
        ("algo=expected_sarsa algo.epsilon=1", 0.5),
        ("algo=expected_sarsa algo.epsilon=0.5", 0.75),
        ("algo=expected_sarsa algo.behavior=softmax", 1 / (1 + np.exp(-1))),
        ("algo=expected_sarsa algo.epsilon=1 algo.policy=fixed", 0.1),
    ],
)
def test_control_is_judged_against_the_values_that_it_should_learn(train, tmp_path, words, worth):
    (file := tmp_path / "choice.yaml").write_text(
        "gamma: 1\nstart: a\nstates:\n  a: {actions: {x: {to: b}, y: {to: b}}}\n"
        "  b: {actions: {x: {to: end, reward: 1}, y: {to: end}}, target: {x: 0.1, y: 0.9}}\n"
    )
    result = train(f"{words} env=file env.file={file} optim.lr=1 steps=80 eval_every=80")
    assert_allclose(result.weights[0]["weight"][0, 0], worth, rtol=1e-5)
    assert result.final("rmsve").item() < 1e-5


def test_the_untrained_points_do_not_count_in_a_control_score(train, tmp_path):
    result = train("algo=q_learning env=cliff_walking steps=8 eval_every=2 algo.learning_starts=3")
    trained = result.metrics["eval_return"][0, 0, 2:].mean()
    assert result.metrics["eval_return"].mean() != pytest.approx(trained, rel=0.01)
    assert result.summary["settings"][0]["average"]["eval_return"]["mean"] == pytest.approx(trained)
    report.main([str(result.path), f"out={tmp_path / 'report'}"])
    assert float(rows(tmp_path / "report/best.csv")[0]["mean"]) == pytest.approx(trained, rel=1e-3)


def test_values_are_in_the_rewards_own_units(train):
    words = "env=gym env.id=environments:BlankEnd-v0 env.gamma=1 net.hidden=[8] optim.lr=0.03"
    result = train(f"algo=td {words} algo.normalize=true steps=200 eval_every=200")
    assert result.final("start_value").item() == pytest.approx(2, abs=0.1)
    assert torchtd.load(result.path).values([0, 1]).item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("key", ["env.gamma=0.1", "env.on_policy=true"])
def test_a_studys_methods_share_their_whole_problem(tmp_path, key):
    (file := tmp_path / "study.yaml").write_text(f"methods: {{A: algo=td, B: algo=td {key}}}")
    with pytest.raises(InputError, match=f"must share one {key.partition('=')[0]}"):
        reproduce.main([str(file), f"out={tmp_path / 'out'}"])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("words", "note"),
    [
        ("env=boyan optim.lr=[0.001,0.01]", "is the largest tried, at the grid's edge."),
        ("env=boyan optim.lr=[0.001,0.3,30]", None),
        ("env=baird optim.lr=0.001", "it is forecast unstable."),
    ],
)
def test_a_report_doubts_what_it_should(train, tmp_path, capsys, words, note):
    report.main([str(train(f"algo=td {words} steps=40 eval_every=20").path), f"out={tmp_path}/r"])
    printed = capsys.readouterr().out
    assert note in printed if note else "Note on" not in printed
