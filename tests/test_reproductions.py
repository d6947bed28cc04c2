"""Published results at full size. They take about an hour on two cores: `make reproduce`."""

import numpy as np
import pytest
from logs import EXACT, simulate
from recorded_weights import suited
from test_report import rows

from torchtd import reproduce
from torchtd.config.files import options
from torchtd.offline import evaluate
from torchtd.studies.study import read_study

pytestmark = pytest.mark.long


@pytest.fixture
def report(capsys):
    def show(*figures):
        with capsys.disabled():
            print("\n", *figures, flush=True)

    return show


def beside(name, tmp_path):
    """A study's figures, ours and the published, where the latter are numbers."""
    reproduce.main([name, f"out={tmp_path}"])
    published = read_study(name).published
    ours = {row[""]: float(row["ours"]) for row in rows(tmp_path / "published.csv")}
    return {key: (ours[key], x) for key, x in published.items() if not isinstance(x, str)}


def test_tdrc_table(tmp_path):
    for name, (ours, published) in beside("tdrc_table", tmp_path).items():
        assert abs(ours - published) <= (0.1 * published if "Baird" in name else 0.01)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("collision", {"abs": 0.025}),
        ("a_split", {"abs": 1e-6}),
        ("figure_11_2", {"rel": 1e-6}),
        ("figure_11_5", {"rel": 1e-4}),
        *((f"figure_10_{number}", {"rel": 0.08}) for number in (2, 3, 4)),
    ],
)
def test_a_study_gives_the_published_values(tmp_path, name, tolerance):
    ours, published = zip(*beside(name, tmp_path).values(), strict=True)
    assert ours == pytest.approx(published, **tolerance)


def test_td_diverges_only_with_the_whole_triad(tmp_path):
    reproduce.main(["deadly_triad", f"out={tmp_path}"])
    errors = {row["method"]: float(row["mean"] or "inf") for row in rows(tmp_path / "best.csv")}
    assert errors.pop("all three legs") > 1e6
    assert max(errors.values()) < 0.02


def test_spiral(train, report):
    words = "env=spiral updates=expected"
    assert train(f"algo=td {words}").summary["settings"][0]["diverged"] == 1
    for algo in ("nonlinear_tdc", "nonlinear_gtd2"):
        tuned = "optim.lr=0.001 algo.aux_lr_ratio=0.1 steps=100000"
        error = train(f"algo={algo} {words} {tuned}").final("rmsve").item()
        report(algo, round(error, 2))
        assert error == pytest.approx(4.1, abs=0.1)


@pytest.mark.parametrize(
    "algo", ["differential_sarsa", "differential_expected_sarsa", "differential_q_learning"]
)
def test_access_control(train, report, algo):
    gain = np.median(train(f"algo={algo} env=access_control num_seeds=30").final("gain"))
    report(algo, round(gain, 4))
    assert gain >= 2.7


@pytest.mark.parametrize(
    ("env", "target", "judge"),
    [("cartpole", 475, min), ("acrobot", -100, min), ("mountain_car", -130, max)],
)
def test_deep_control(train, report, env, target, judge):
    """None of these seeds had a part in choosing the defaults."""
    medians, seed = [], 100 if env == "acrobot" else 0
    for algo in ("dqn", "qrc"):
        returns = train(f"algo={algo} env={env} seed={seed} num_seeds=30").final("eval_return")[0]
        medians.append(np.median(returns))
        report(env, algo, "median", round(medians[-1], 1), "by seed", *returns.round().astype(int))
    assert judge(medians) >= target


def test_minatar_breakout(train, report):
    result = train(
        "algo=qrc env=gym env.id=MinAtar/Breakout-v1 net=conv +preset=five_step steps=4e5 "
        "eval_every=25000"
    )
    report("episode_return", result.metrics["episode_return"][0, 0].round(1))
    assert np.nanmax(result.metrics["episode_return"]) > 9


@pytest.mark.parametrize("algo", options("algo"))
def test_every_algorithm_compiles(train, algo):
    words = f"algo={algo} {suited(algo)} num_seeds=4 steps=40 eval_every=40"
    words += " dtype=float64 eval.episodes=0"
    native, eager = (train(f"{words} engine={engine}") for engine in ("compiled", "eager"))
    assert native.summary["engine"] == "compiled"
    np.testing.assert_allclose(native.final("weight_norm"), eager.final("weight_norm"), rtol=1e-8)


def test_blackjack(tmp_path):
    errors = {name: ours for name, (ours, _) in beside("figure_5_3", tmp_path).items()}
    assert errors["weighted, RMS error at first"] < errors["ordinary, RMS error at first"] / 2
    assert max(x for name, x in errors.items() if "last" in name) < 0.04


def test_intervals_cover_the_truth(report):
    results = [evaluate(simulate(600, seed), 0.9) for seed in range(200)]
    trusted = [result for result in results if result.effective_sample_size > 100]
    report(len(trusted), "logs; median ESS", np.median([r.effective_sample_size for r in trusted]))
    assert len(trusted) > 150
    cover = {
        name: np.mean([r.estimates[name].low <= EXACT <= r.estimates[name].high for r in trusted])
        for name in trusted[0].estimates
    }
    report(cover)
    assert min(cover.values()) >= 0.9
