"""Published results at full size. They take about an hour on two cores: `make reproduce`."""

import numpy as np
import pytest
from logs import EXACT, simulate
from test_engine import suited

from torchtd.experiment.command_line import options
from torchtd.offline import evaluate

pytestmark = pytest.mark.long


@pytest.fixture
def report(capsys):
    def show(*figures):
        with capsys.disabled():
            print("\n", *figures, flush=True)

    return show


def powers(low, high):
    return f"[{','.join(str(2.0**k) for k in range(low, high + 1))}]"


def best_average(result, metric):
    """The paper's rule: the least mean over the run, whether or not some seeds blow up."""
    return min(s["average"][metric]["mean"] for s in result.summary["settings"])


TABLE_PROBLEMS = {
    "tabular": "env=random_walk features=tabular steps=3000",
    "inverted": "env=random_walk features=inverted steps=3000",
    "dependent": "env=random_walk features=dependent steps=3000",
    "boyan": "env=boyan_tdrc steps=10000",
    "baird": "env=baird steps=5000",
}
TABLE = {  # Ghiassian et al. (2020), table 1. On-policy, on Boyan, HTD and V-trace are TD.
    "gtd2": (0.079, 0.063, 0.041, 0.269, 0.357),
    "tdc": (0.063, 0.053, 0.034, 0.639, 0.196),
    "htd": (0.048, 0.048, 0.025, 0.248, 2.123),
    "td": (0.046, 0.051, 0.024, 0.248, 4.101),
    "vtrace": (0.060, 0.059, 0.038, 0.248, 4.101),
    "tdrc": (0.049, 0.047, 0.026, 0.222, 0.242),
}


@pytest.mark.parametrize("problem", TABLE_PROBLEMS)
@pytest.mark.parametrize("algo", TABLE)
def test_tdrc_table(train, report, algo, problem):
    ratios = {"gtd2": powers(-6, 6), "htd": powers(-6, 6), "tdc": powers(0, 6)}.get(algo, 1)
    words = f"algo={algo} {TABLE_PROBLEMS[problem]} optim=adagrad optim.lr={powers(-7, 0)}"
    result = train(
        f"{words} algo.aux_lr_ratio={ratios} num_seeds=200 eval_every=10 engine=compiled"
    )
    ours, published = best_average(result, "rmspbe"), TABLE[algo][[*TABLE_PROBLEMS].index(problem)]
    report(algo, problem, f"{ours:.3f}", published)
    assert abs(ours - published) <= (0.1 * published if problem == "baird" else 0.006)


@pytest.mark.parametrize(
    ("algo", "published"),
    [
        *((algo, (0.32, 0.105)) for algo in ("td", "tdc", "gtd2", "htd", "tdrc")),
        ("etd", (0.12, 0.105)),
        *((algo, (0.32, 0.16)) for algo in ("tree_backup", "retrace", "abtd")),
    ],
)
def test_collision(train, report, algo, published):
    """Ghiassian & Sutton (2021), read off their plot, at λ = 0 and λ = 1."""
    ratios = "[0.015625,0.25,4]" if algo in ("tdc", "gtd2", "htd") else 1
    words = f"algo={algo} env=collision optim.lr={powers(-10, -3)} algo.aux_lr_ratio={ratios}"
    settings = train(f"{words} algo.lam=[0,1] steps=20000 num_seeds=200").summary["settings"]
    ours = [
        min(
            s["average"]["rmsve"]["mean"] or np.inf
            for s in settings
            if s["params"]["algo.lam"] == lam
        )
        for lam in (0, 1)
    ]
    report(algo, np.round(ours, 3), published)
    assert ours == pytest.approx(published, abs=0.02)


def test_spiral(train, report):
    words = "env=spiral updates=expected"
    assert train(f"algo=td {words}").summary["settings"][0]["diverged"] == 1
    for algo in ("nonlinear_tdc", "nonlinear_gtd2"):
        tuned = "optim.lr=0.001 algo.aux_lr_ratio=0.1 steps=100000"
        error = train(f"algo={algo} {words} {tuned}").final("rmsve").item()
        report(algo, round(error, 2))
        assert error == pytest.approx(4.1, abs=0.1)


def test_mountain_car_with_tiles(train, report):
    """Figures 10.2 and 10.4 of Sutton & Barto, as read off a public replication."""
    words = "algo=sarsa env=mountain_car num_seeds=100 eval.episodes=0"
    lengths = train(f"{words} episodes=500 optim.lr=[0.0125,0.025,0.0625]").metrics[
        "episode_length"
    ]
    report("steps at the end", ends := lengths[..., -20:].mean((1, 2)).round(1))
    assert ends == pytest.approx([140, 130, 120], rel=0.08)
    lrs = "[0.04,0.06,0.08,0.1,0.125,0.15]"
    early = train(f"{words} episodes=50 algo.n=[1,2,4,8] optim.lr={lrs} env.time_limit=5000")
    best = early.metrics["episode_length"][..., 1:].mean((1, 2)).reshape(4, -1).min(1)
    report("the first 50 episodes, by n", best.round(1))
    assert best.argmin() == 2
    assert best[2] == pytest.approx(222, rel=0.08)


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
        "algo=qrc env=gym env.id=MinAtar/Breakout-v1 net=conv steps=4e5 eval_every=25000"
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


def test_blackjack(train, report):
    """Figure 5.3 of Sutton & Barto."""
    errors = []
    for algo in ("mc_ordinary", "mc_weighted"):
        each = train(f"algo={algo} env=blackjack episodes=10000 num_seeds=100").metrics["rmsve"]
        errors.append(np.sqrt((each[0] ** 2).mean(0))[[1, -1]])
    report("after 1 and 10,000 episodes", *np.round(errors, 3))
    ordinary, weighted = errors
    assert weighted[0] < ordinary[0] / 2
    assert max(ordinary[1], weighted[1]) < 0.04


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
