"""Loading results, comparing them, and the tables and figures of a report."""

import csv
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import torchtd
from torchtd import report as command
from torchtd import tables
from torchtd.errors import InputError
from torchtd.losses import SemiGradient
from torchtd.studies import grouping, plots
from torchtd.studies.comparison import Comparison, Interval

WALK = "env=random_walk steps=40 eval_every=10"


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def report(tmp_path):
    def run(*arguments):
        command.main([*map(str, arguments), f"out={tmp_path / 'report'}"])
        return tmp_path / "report"

    return run


@pytest.fixture
def multirun(train, tmp_path):
    words = f"{WALK} num_seeds=5 optim.lr=[0.01,0.2,50]"
    return {
        a: train(f"algo={a} {words}", out=tmp_path / "multirun" / f"algo={a}")
        for a in ("td", "gtd2")
    }


def test_a_report_has_the_best_settings_and_paired_differences(multirun, report, tmp_path, capsys):
    out = report(tmp_path / "multirun")
    scores = {algo: x.metrics["rmsve"].astype(float).mean(2)[1] for algo, x in multirun.items()}
    for row in rows(out / "best.csv"):
        own = scores[row["method"]]
        assert (row["best setting"], row["diverged in grid"]) == ("optim.lr=0.2", "5 of 15")
        low, high = stats.ttest_1samp(own, 0).confidence_interval()
        assert_allclose([float(row["mean"]), float(row["± 95%"])], [own.mean(), (high - low) / 2])
    (pair,) = rows(out / "differences.csv")
    low, high = stats.ttest_rel(scores[pair["first"]], scores[pair["second"]]).confidence_interval()
    assert_allclose(
        [float(pair["first − second"]), float(pair["± 95%"])], [(high + low) / 2, (high - low) / 2]
    )
    assert pair["better"] == ("" if low < 0 < high else min(scores, key=lambda a: scores[a].mean()))
    assert len(rows(out / "settings.csv")) == 6
    for name in ("curves", "sensitivity"):
        assert (out / f"{name}.png").read_bytes()[1:4] == b"PNG"
        assert b"/Type3" not in (out / f"{name}.pdf").read_bytes()
    assert "flatters" in capsys.readouterr().out


def test_the_figures_show_the_means_and_mark_divergence(multirun):
    ((problem, methods),) = grouping.problems(torchtd.results(multirun["td"].path)).items()
    comparisons, errors = [Comparison(problem, methods)], multirun["td"].metrics["rmsve"]
    (curve,) = plots.learning_curves(comparisons).axes[0].lines
    assert_allclose(curve.get_ydata(), errors[1].mean(0), rtol=1e-6)
    line, crosses = plots.sensitivity(comparisons).axes[0].lines
    assert_allclose(line.get_ydata(), [*errors[:2].mean((1, 2)), np.nan], rtol=1e-6)
    assert crosses.get_xdata().tolist() == [50]


def test_a_setting_with_a_diverged_run_is_never_best(multirun, report):
    file = multirun["td"].path / "summary.json"
    summary = json.loads(file.read_text())
    for position, expected in (
        (1, "optim.lr=0.01"),
        (0, "none (fewest diverge with optim.lr=0.2)"),
    ):
        summary["settings"][position]["diverged_seeds"] = [3]
        file.write_text(json.dumps(summary))
        assert rows(report(file.parent) / "best.csv")[0]["best setting"] == expected


def test_higher_returns_are_better(train, report):
    result = train("algo=q_learning env=cliff_walking steps=30 num_seeds=2 algo.epsilon=[0,1]")
    (row,) = rows(report(result.path, "metric=reward_rate") / "best.csv")
    means = np.nanmean(result.metrics["reward_rate"], (1, 2))
    assert float(row["mean"]) == pytest.approx(means.max()) != means.min()


def test_the_winner_is_scored_on_fresh_seeds(multirun, train, report):
    best = rows(report(multirun["td"].path, "rerun=true", "score=final") / "best.csv")[0]
    alone = train(f"algo=td {WALK} optim.lr=0.2 seed=5 num_seeds=5")
    assert best["seeds"] == "5 fresh"
    assert float(best["mean"]) == pytest.approx(alone.final("rmsve").mean())


def test_folders_are_sorted_into_problems_methods_settings_and_seeds(train, tmp_path):
    for words in (
        "algo=td optim.lr=0.1 num_seeds=2",
        "algo=td optim.lr=0.1 seed=1 num_seeds=3",
        "algo=td optim.lr=0.2",
        "algo=td optim.lr=0.2 algo.error=huber",
        "algo=tdc optim.lr=0.1 algo.lam=[0,0.5]",
        "algo=td env.gamma=0.5",
        "algo=td env=boyan",
    ):
        train(f"env=random_walk steps=2 {words}")
    found = grouping.problems(torchtd.results(tmp_path))
    assert list(found) == ["random_walk env.gamma=1", "random_walk env.gamma=0.5", "boyan"]
    methods = found["random_walk env.gamma=1"]
    assert list(methods) == ["td algo.error=squared", "td algo.error=huber", "tdc"]
    pooled, single = methods["td algo.error=squared"]
    assert (pooled.params, pooled.seeds.tolist()) == ({"optim.lr": 0.1}, [0, 1, 2, 3])
    assert (single.params, pooled.curves("rmsve").shape) == ({"optim.lr": 0.2}, (4, 3))
    apart = grouping.problems(torchtd.results(tmp_path / "run4"), ["algo.lam"])
    assert list(apart["random_walk"]) == ["tdc algo.lam=0", "tdc algo.lam=0.5"]


def test_results_load_as_arrays_and_as_a_tidy_frame(multirun, tmp_path):
    results, errors = torchtd.results(tmp_path / "multirun"), multirun["td"].metrics["rmsve"]
    assert_array_equal(results.arrays("rmsve")[str(multirun["td"].path)], errors)
    frame = results.frame()
    assert len(frame) == 2 * errors.size
    row = frame.filter(pl.col("optim.lr") == 0.2, algo="td", seed=3, step=20).row(named=True)
    assert (row["rmsve"], row["diverged"], row["algo.rule"]) == (
        errors[1, 3, 2],
        False,
        "semi_gradient",
    )
    assert frame.filter("diverged")["optim.lr"].unique().to_list() == [50]


def test_an_unfinished_run_is_left_out_aloud(multirun, tmp_path, caplog):
    (multirun["td"].path / "summary.json").write_text('{"format": 1, "status": "running"}')
    assert [r.path for r in torchtd.results(tmp_path / "multirun")] == [multirun["gtd2"].path]
    assert "algo=td holds no finished run" in caplog.text


def test_a_folder_named_like_a_key_is_a_folder(multirun, report, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path / "multirun")
    capsys.readouterr()
    report("algo=td", "format=csv")
    assert [row["method"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == ["td"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("metric=rmse", "Did you mean 'rmsve'"),
        ("score=best", "Unknown score"),
        ("format=html", "Unknown format"),
        ("by=algo.lambda", "Did you mean 'algo.lam'"),
        ("nowhere", "nowhere is not a folder"),
        ("metrc=rmsve", "Did you mean 'metric'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(train, report, tmp_path, word, message):
    with pytest.raises(InputError, match=message):
        report(train("steps=1").path, word)
    assert not (tmp_path / "report").exists()


def test_a_report_does_not_overwrite_other_peoples_files(train, report, tmp_path):
    (tmp_path / "report").mkdir()
    (tmp_path / "report/curves.png").write_text("mine")
    with pytest.raises(InputError, match="not written by a report"):
        report(train("steps=1").path)
    assert (tmp_path / "report/curves.png").read_text() == "mine"


def test_text_stays_text_in_every_format():
    table = [["name", "x"], ["=1+1", -0.5], ["a|b_<i>\n", None], ["[50% \\x]", 1 / 3]]
    assert tables.comma_separated(table).splitlines()[1] == "'=1+1,-0.5"
    assert tables.markdown(table).splitlines()[3] == r"| a\|b\_\<i\>  | - |"
    assert r"{[}50\% \textbackslash{}x{]} & 0.3333 \\" in tables.latex(table)


@given(st.integers(2, 40), st.integers(0, 99))
def test_intervals_are_students(count, seed):
    values = np.random.default_rng(seed).normal(size=count)
    with_gaps = Interval.of("episode_return", np.append(values, np.nan))
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert_allclose([with_gaps.mean - with_gaps.half, with_gaps.mean + with_gaps.half], [low, high])
    assert np.isnan(Interval.of("rmsve", np.append(values, np.nan)).mean)


def test_only_like_is_compared_with_like(train, report, tmp_path):
    words = "env=random_walk steps=20 num_seeds=3 optim.lr=0.1"
    train(f"algo=td {words} eval_every=2")
    train(f"algo=tdc algo.aux_lr_ratio=0 {words} eval_every=5")  # The same learner.
    elsewhere = train(f"algo=sarsa {words}", out=tmp_path / ".elsewhere")
    (tmp_path / "link").symlink_to(elsewhere.path)
    out = report(tmp_path)
    problems = [row["problem"] for row in rows(out / "best.csv")]
    assert problems == ["random_walk control", "random_walk prediction", "random_walk prediction"]
    (pair,) = rows(out / "differences.csv")
    assert abs(float(pair["first − second"])) < 1e-7


def test_a_prediction_without_true_values_has_no_best_setting(train, report):
    result = train("algo=td env=cartpole steps=5 optim.lr=[0.001,0.01] eval.playout_seconds=0")
    table = [
        (r["method"], r["best setting"], r["score"]) for r in rows(report(result.path) / "best.csv")
    ]
    assert table == [(f"td optim.lr={lr}", "", "average start_value") for lr in (0.001, 0.01)]


def test_a_report_does_not_import_torch(train, tmp_path):
    code = "import sys; from torchtd import report; report.main(sys.argv[1:]); "
    code += "sys.exit('torch' in sys.modules)"
    folder, out = train("steps=2 num_seeds=2").path, f"out={tmp_path / 'report'}"
    subprocess.run([sys.executable, "-c", code, folder, out], check=True, capture_output=True)


def test_a_report_from_python_is_the_commands_and_reruns_a_local_class(multirun, report, tmp_path):
    made = torchtd.results(tmp_path / "multirun").report(tmp_path / "mine", score="final")
    by_command = report(tmp_path / "multirun", "score=final")
    for name in ("best.csv", "differences.csv"):
        assert rows(made.path / name) == rows(by_command / name)
    assert "flatters" in str(made) and len(made.sensitivity().axes) == 1

    class Local(SemiGradient):
        pass

    run = torchtd.run(
        algo={"name": "td", "rule": Local},
        steps=2,
        optim={"lr": [0.01, 0.02]},
        out=tmp_path / "own",
    )
    fresh = torchtd.results(run).report(tmp_path / "fresh", rerun=True)
    assert "1 fresh" in str(fresh) and "flatters" not in str(fresh)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rename": "td -> TD"}, "must be a dictionary"),
        ({"metric": ["rmsve"]}, "metric must be a name"),
        ({"scale": {"baird": 3}}, "list of 2 numbers"),
        ({"scale": {"baird": (0, 3)}}, "must be the better one"),
        ({"rerun": "false"}, "true or false"),
    ],
)
def test_a_faulty_keyword_of_a_report_is_named_before_any_writing(
    train, tmp_path, keywords, message
):
    results = torchtd.results(train("algo=td steps=1").path)
    with pytest.raises(InputError, match=message):
        results.report(tmp_path / "report", **keywords)
    assert not (tmp_path / "report").exists()
