"""Reports across problems, and renaming."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from test_report import rows

import torchtd
from torchtd import report
from torchtd.errors import InputError

PROBLEMS = ("boyan", "random_walk")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    top = tmp_path_factory.mktemp("runs")
    for env in PROBLEMS:
        for algo in ("td", "gtd2"):
            torchtd.run(
                algo=algo, env=env, steps=30, eval_every=30, num_seeds=12, out=top / env / algo
            )
    torchtd.run(algo="sarsa", env="maze", steps=2, out=top / "maze")
    return top


def reported(folder, out, *words):
    report.main([str(folder), "score=final", f"out={out}", *words])
    return rows(out / "across_problems.csv"), rows(out / "scales.csv")


def test_the_interquartile_mean_and_its_stratified_interval(folder, tmp_path):
    (_, td), scales = reported(folder, tmp_path, "scale=boyan -> 15, 0; random_walk -> 0.5, 0")
    scores = [
        1 - torchtd.results(folder / env / "td")[0]["rmsve"][0, :, -1] / low
        for env, low in zip(PROBLEMS, (15, 0.5), strict=True)
    ]

    def iqm(*each):
        return stats.trim_mean(np.concatenate(each), 0.25)

    low, high = stats.bootstrap(
        scores, iqm, n_resamples=2000, method="percentile", rng=0
    ).confidence_interval
    assert (td["method"], td["problems"]) == ("td", "2")  # The maze's returns are left out.
    assert float(td["interquartile mean"]) == pytest.approx(iqm(*scores), rel=1e-5)
    assert [float(td["95% from"]), float(td["to"])] == pytest.approx(
        [low, high], abs=0.1 * float(high - low)
    )
    assert [(x["counts as 0"], x["reference"]) for x in scales] == [
        ("15.0", "given"),
        ("0.5", "given"),
    ]
    assert (tmp_path / "profiles.png").exists()


def test_the_usual_scale_runs_from_the_start_to_the_best_run(folder, tmp_path):
    boyan = reported(folder, tmp_path)[1][0]
    errors = np.concatenate([x["rmsve"][0] for x in torchtd.results(folder / "boyan")])
    ends = [float(boyan[f"counts as {x}"]) for x in (0, 1)]
    assert ends == pytest.approx([errors[:, 0].mean(), errors[:, -1].min()])


def test_new_names_reach_every_table_and_latex_compiles_them(folder, tmp_path):
    odd = "TD(λ) $5 & 100% #_^~{[*"
    across, scales = reported(folder, tmp_path, f"rename=td -> {odd}; boyan -> Boyan's")
    assert across[1]["method"] == rows(tmp_path / "best.csv")[1]["method"] == odd
    assert scales[0]["problem"] == "Boyan's"
    if not shutil.which("pdflatex"):
        pytest.skip("the rest needs pdflatex")
    tables = "\n\n".join(file.read_text() for file in tmp_path.glob("*.tex"))
    document = rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "all.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, check=True, input=b"")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("rename=tdd -> TD", "Did you mean 'td'"),
        ("rename=td -> gtd2", "one name"),
        ("rename=td", "takes pairs"),
        ("scale=boyan -> 1", "two numbers"),
        ("scale=boyn -> 1, 0", "Did you mean 'boyan'"),
        ("scale=boyan -> 0, 1", "must be the better one"),
    ],
)
def test_a_faulty_name_or_scale_is_refused(folder, tmp_path, word, message):
    with pytest.raises(InputError, match=message):
        reported(folder, tmp_path, word)
