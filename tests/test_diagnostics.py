"""The diagnostics, the account of a divergence, the progress shown and the pictures."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchtd
from torchtd.envs.benchmarks import random_mdp
from torchtd.envs.task import Spaces, Task
from torchtd.errors import InputError
from torchtd.exact import Chain
from torchtd.experiment import progress
from torchtd.store.diagnostics import DIAGNOSTICS, course, sentence


def finals(run, *names):
    return [run.final(name).item() for name in names]


def board(run):
    (folder,) = (run.path / "tensorboard").iterdir()
    return EventAccumulator(str(folder), {"histograms": 0}).Reload()


def test_an_expected_update_has_exact_diagnostics(train):
    words = "algo=tdc env=random_mdp env.states=6 env.num_features=3 updates=expected optim.lr=0.5"
    run = train(f"{words} steps=4 algo.aux_lr_ratio=1")
    chain = Chain(random_mdp(states=6, num_features=3))
    x, o = chain.mdp.features, chain.outcomes
    share, (w, h) = chain.stationary[o.state] * chain.prob, np.zeros((2, 3))
    for step in range(5):
        delta = o.reward + 0.9 * x[o.next_state] @ w - x[o.state] @ w
        td = share * chain.rho * delta @ x[o.state]
        correction = -0.9 * share * chain.rho * (x[o.state] @ h) @ x[o.next_state]
        if step < 4:
            w, h = (
                w + 0.5 * (td + correction),
                h + 0.5 * (td - share * (x[o.state] @ h) @ x[o.state]),
            )
    expected = {
        "td_error": share @ abs(delta),
        "mean_value": chain.stationary @ x @ w,
        "aux_value": chain.stationary @ abs(x @ h),
        "grad_norm": np.linalg.norm(td + correction),
        "correction_ratio": np.linalg.norm(correction) / np.linalg.norm(td),
        "rho_mean": 1,
        "rho_max": chain.rho.max(),
        "step_size": 0.5,
    }
    assert run.metrics.keys() & DIAGNOSTICS.keys() == expected.keys()
    assert finals(run, *expected) == pytest.approx([*expected.values()])


def test_the_gradients_norm_has_the_emphasis_in_it(train):
    run = train("algo=etd env=baird updates=expected steps=1 optim.lr=1e-7")
    moved = np.linalg.norm([np.diff(run.metrics[f"w{i}"][0, 0]) for i in range(1, 9)])
    assert run.final("grad_norm").item() == pytest.approx(moved / 1e-7, rel=1e-3)

    # Emphasis is 1 at the first step, and in a single state it then nears 1 / (1 − γ).
    words = f"{STILL} env.gamma=0.5 steps=320 eval_every=160 diagnostics.every=160 optim.lr=0"
    td, etd = (train(f"algo={algo} {words}") for algo in ("td", "etd"))
    assert etd.final("grad_norm") == pytest.approx(2 * td.final("grad_norm"))
    assert td.final("grad_norm") > 0


def test_the_docs_explain_each_tag_once():
    page = (Path(__file__).parents[1] / "docs/diagnostics.md").read_text()
    table = page.partition("## What each tag means")[2].partition("Three more")[0]
    cells = " ".join(re.findall(r"(?m)^\| (`.*?) \|", table))
    assert sorted(re.findall(r"`(\w+)`", cells)) == sorted(DIAGNOSTICS)


class Still(Task):
    """One state, which pays 1."""

    spaces, gamma, terminates = Spaces(2, np.zeros(1), np.ones(1)), 0.5, False

    def reset(self, uniform):
        return uniform.new_ones(1)

    def step(self, state, action, uniform):
        return state, state[0], state[0] < 0


STILL = "env=custom env._target_=test_diagnostics.Still features=own eval.playout_seconds=0"


def test_the_sample_is_of_the_steps_that_were_taken(train):
    """On-policy, F = 2 − 2⁻ᵗ at step t, and z ← z/4 + M carries z/4 on."""
    words = f"algo=etd {STILL} algo.lam=0.5 optim.lr=0 net.initial=3 dtype=float64"
    run = train(f"{words} steps=32 eval_every=32 diagnostics.every=32")
    emphasis, carried = 0.5 + 0.5 * (2 - 0.5 ** np.arange(32)), [0]
    for m in emphasis:
        carried.append((carried[-1] + m) / 4)
    expected = [emphasis[::2].mean(), emphasis[30], np.mean(carried[:32:2]), 0.5, 3]
    names = "emphasis_mean", "emphasis_max", "trace_norm", "td_error", "mean_value"
    assert finals(run, *names) == pytest.approx(expected)


def test_schedules_exploration_and_dormant_units(train):
    words = (
        f"algo=q_learning {STILL} net=mlp net.hidden=[20] steps=40 eval_every=20 eval.episodes=0"
    )
    words += " diagnostics.every=20 algo.epsilon=0 algo.explore_steps=20"
    run = train(f"{words} optim.lr=0.01 optim.decay_steps=80 optim.decay_to=0")
    assert run.metrics["step_size"][0, 0, 1:] == pytest.approx([0.0075, 0.005])
    exploring, greedy = run.metrics["action_prob"][0, 0, 1:]
    assert (exploring < 0.9, greedy > 0.99, run.final("epsilon")) == (True, True, 0)
    hidden = torchtd.load(run.path).network.trunk(torch.ones(1, 1))
    assert run.final("dormant_share").item() == pytest.approx(
        (hidden <= 0.025 * hidden.mean()).double().mean()
    )


def test_gymnasiums_steps_are_sampled_with_their_own_outcomes(train):
    """From values of 4, δ is 1 + 2 − 4 at the first step of an episode and 1 − 4 at its last."""
    words = "algo=td env=gym env.id=environments:TwoSteps-v0 +env.kwargs.terminated=true"
    words += " env.gamma=0.5 net.initial=4 optim.lr=0 metrics=[td_error]"
    assert train(f"{words} steps=48 eval_every=48 diagnostics.every=48").final("td_error") == 2


@pytest.mark.parametrize(
    "words",
    [
        "algo=qrc_lambda env=cartpole net.hidden=[3] steps=30",
        "algo=pqn env=cartpole net.hidden=[3] num_envs=2 algo.rollout=2 algo.minibatches=2 steps=8",
        "algo=etd env=collision algo.lam=0.5 episodes=4",
    ],
)
def test_they_change_no_weight_and_do_not_depend_on_the_batch(train, words):
    words += " eval_every=2 dtype=float64 eval.episodes=0"
    batch, without = (train(f"{words} num_seeds=2 diagnostics.every={x}") for x in (4, 0))
    torch.testing.assert_close(batch.weights, without.weights, rtol=0, atol=0)
    assert not without.metrics.keys() & DIAGNOSTICS.keys()
    alone = train(f"{words} seed=1 diagnostics.every=4").metrics
    for name in alone.keys() & DIAGNOSTICS.keys():
        np.testing.assert_allclose(batch.metrics[name][:, 1:], alone[name], rtol=1e-9)
    assert np.isfinite(alone["td_error"][..., -1]).all()


def test_an_extended_run_has_the_same_diagnostics_and_histograms(train):
    words = "algo=tdc env=baird num_seeds=3 eval_every=5 diagnostics.every=20 diagnostics.seeds=2"
    whole, parts = train(f"{words} steps=60"), train(f"{words} steps=27")
    for steps in (40, 60):
        train(f"{words} steps={steps}", out=parts.path)
    np.testing.assert_equal(parts.metrics, whole.metrics)
    measured = np.isfinite(whole.metrics["td_error"][0])
    assert [np.flatnonzero(x).tolist() for x in measured] == [[4, 8, 12], [4, 8, 12], []]
    events = board(parts)
    for series in (
        events.Histograms("histograms/values"),
        events.Scalars("training/steps_per_second"),
        events.Scalars("training/td_error"),
    ):
        assert [x.step for x in series] == [20, 40, 60]
    last = events.Histograms("histograms/weights")[-1].histogram_value
    assert last.max == pytest.approx(whole.weights[0]["weight"][0].max())


class OneRowOnly(torch.nn.Linear):
    def __init__(self, obs_shape, num_outputs):
        super().__init__(obs_shape[0], num_outputs)

    def forward(self, obs):
        assert len(obs) < 16
        return super().forward(obs)


def test_a_part_that_cannot_be_diagnosed_still_trains(train, caplog):
    words = f"algo=td {STILL} net=custom net._target_=test_diagnostics.OneRowOnly"
    run = train(f"{words} steps=32 eval_every=16 diagnostics.every=16")
    assert run.summary["status"] == "finished"
    assert caplog.text.count("without diagnostics") == 1


def test_a_divergence_is_dated_and_names_what_grew_first():
    nan, points = np.nan, np.arange(0, 600, 100)
    curves = {
        "weight_norm": np.array([0, 1, 2, 50, 1e9, nan]),
        "trace_norm": np.array([nan, 3, 40, 900, 1e4, np.inf]),
        "td_error": np.array([nan, 1, 1, 1, 2, np.inf]),
    }
    told = sentence({"seed": 7} | course(points, curves, {"weight_norm": 1e6, "rmsve": 5}), "steps")
    assert told == (
        "Seed 7 diverged between steps 300 and 400. The first to grow 10-fold was "
        "trace_norm (by 200), then weight_norm (by 300)."
    )


def test_weights_that_overflow_between_two_points_have_grown():
    found = course(np.arange(2), {"weight_norm": np.array([1, np.nan])}, {"weight_norm": 1e6})
    assert found["grew"] == [{"metric": "weight_norm", "by": 1}]


def test_a_slow_divergence_names_what_had_grown_most():
    curves = {"rmsve": np.array([1, 3, 9]), "weight_norm": np.array([1, 2, 4])}
    found = course(np.arange(3), curves | {"td_error": np.array([np.nan, 1, 7])}, {"rmsve": 5})
    assert sentence({"seed": 0} | found, "steps").endswith("td_error had grown most, 7.0-fold.")


def test_the_command_tells_of_a_divergence(train, capsys):
    run = train("algo=td env=baird steps=150 optim.lr=[0,0.1] seed=3 num_seeds=2 chunk_runs=1")
    sound, diverged = run.summary["settings"]
    past = run.metrics["rmsve"][1, 0] > diverged["diverged_above"]["rmsve"]
    assert diverged["divergence"]["by"] == run.metrics["step"][past.argmax()]
    assert "divergence" not in sound
    assert "optim.lr=0.1: Seed 3 diverged between steps" in capsys.readouterr().out


def test_progress_is_a_bar_in_a_terminal_and_lines_in_a_log(train, monkeypatch, caplog, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    train("algo=td env=boyan steps=4")
    lines = [x for x in caplog.messages if x.startswith("Training")]
    assert all(word in lines[-1] for word in ("100%", "steps/s", "left", "rmsve"))
    assert "\r" not in capsys.readouterr().err
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    train("algo=td env=boyan steps=4")
    assert 0 < terminal.getvalue().index("Starting") < terminal.getvalue().index("Training")


def test_pictures_show_the_runs_own_values(tmp_path):
    keys = {"steps": 50, "diagnostics": {"pictures": True}, "eval": {"episodes": 0}}
    walk = torchtd.run(algo="td", env="random_walk", steps=50, out=tmp_path / "walk")
    true, learned = walk.plot_values().axes[0].collections[0].get_offsets().T
    assert learned.tolist() == [walk.agent().values([i]).item() for i in range(5)]
    assert np.diff(true).min() > 0
    for picture, reason in ((walk.plot_surface, "two bounded"), (walk.animate, "no policy")):
        with pytest.raises(InputError, match=reason):
            picture()

    car = torchtd.run(
        algo="sarsa", env={"name": "mountain_car", "time_limit": 9}, out=tmp_path / "car", **keys
    )
    assert "Cost to go" in [x.get_title() for x in car.plot_surface().axes]
    assert sorted(board(car).Tags()["images"]) == ["pictures/episode", "pictures/surface"]
    assert car.animate().total == -9


@pytest.mark.parametrize(
    "env", ["cartpole", "acrobot", "puddle_world", "maze", "cliff_walking", "minatar"]
)
def test_an_episode_is_animated(tmp_path, env):
    result = torchtd.run(
        algo="q_learning",
        env=env,
        steps=1,
        metrics=["weight_norm"],
        eval={"episodes": 0},
        out=tmp_path,
    )
    result.animate(steps=3).save(tmp_path / "episode.gif")
    with Image.open(tmp_path / "episode.gif") as gif:
        assert 2 <= gif.n_frames <= 4
