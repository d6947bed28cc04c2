"""Multiruns and studies in several processes."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import Result, wait_for
from test_report import rows
from test_resuming import TRAIN, assert_same

from torchtd import reproduce

WORDS = "env=boyan engine=eager steps=500 eval_every=100"
JOBS = ("td", "tdc")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def living(session):
    """The processes of a session that have not ended."""
    found = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own = file.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        found += [file.parent.name] * (int(own) == session and state != "Z")
    return found


def statuses(out):
    return [Result(file.parent).summary["status"] for file in out.glob("*/summary.json")]


def training(out):
    return any(out.glob("*/checkpoint.pt"))


@pytest.mark.parametrize("pool", [pytest.param("joblib", marks=pytest.mark.long), "study"])
def test_workers_save_on_a_signal_and_never_outlive_their_parent(train, tmp_path, pool):
    out, study = tmp_path / "out", tmp_path / "study.yaml"
    study.write_text(f"keys: {WORDS}\nmethods: {{td: algo=td, tdc: algo=tdc}}")
    command = {
        "joblib": [
            *TRAIN,
            "-m",
            "algo=td,tdc",
            *WORDS.split(),
            "hydra/launcher=joblib",
            "hydra.launcher.n_jobs=2",
        ],
        "study": [sys.executable, "-m", "torchtd.reproduce", study],
    }[pool] + [f"out={out}"]

    def stop(number, ready, *more):
        with subprocess.Popen(
            [*command, *more], start_new_session=True, stderr=subprocess.PIPE, text=True
        ) as parent:
            wait_for(ready)
            assert len(living(parent.pid)) > 1
            parent.send_signal(number)
            parent.wait()
            wait_for(lambda: not living(parent.pid), seconds=10)
            return parent.stderr.read()

    assert "To continue" in stop(signal.SIGTERM, lambda: training(out), "checkpoint_seconds=0.2")
    assert set(statuses(out)) == {"interrupted"}
    stop(signal.SIGKILL, lambda: "running" in statuses(out))
    subprocess.run(command, check=True, capture_output=True)
    for algo, folder in zip(
        JOBS, sorted(file.parent for file in out.glob("*/summary.json")), strict=True
    ):
        assert_same(Result(folder), train(f"algo={algo} {WORDS}"))


def test_submitit_runs_a_multirun_and_skips_what_has_finished(train, tmp_path):
    out = tmp_path / "my multirun"
    done = train("algo=td steps=5", out=out / "algo=td")
    written = (done.path / "checkpoint.pt").stat().st_mtime_ns
    command = [
        *TRAIN,
        "-m",
        "algo=td,tdc",
        "steps=5",
        "hydra/launcher=submitit_local",
        f"out={out}",
    ]
    subprocess.run(command, check=True, capture_output=True)
    assert statuses(out) == ["finished"] * 2
    assert (done.path / "checkpoint.pt").stat().st_mtime_ns == written


@pytest.mark.long
@pytest.mark.skipif(
    not os.environ.get("TORCHTD_TEST_SLURM") or not shutil.which("sbatch"),
    reason="submits jobs: set TORCHTD_TEST_SLURM=1",
)
def test_a_slurm_job_that_runs_out_of_time_is_requeued_and_resumes(train, tmp_path):
    words, out = "env=boyan num_seeds=16 steps=2e8 eval_every=1e6", tmp_path / "slurm"
    limits = ["hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=60"]
    command = [
        *TRAIN,
        "-m",
        "algo=td,tdc",
        *words.split(),
        "hydra/launcher=submitit_slurm",
        *limits,
    ]
    subprocess.run([*command, "checkpoint_seconds=1e6", f"out={out}"], check=True)
    for algo in JOBS:
        assert_same(Result(next(out.glob(f"algo={algo},*"))), train(f"algo={algo} {words}"))
    logs = "".join(file.read_text() for file in out.glob(".submitit/**/*_log.*"))
    assert logs.count("Requeued job") >= 2
    assert logs.count("Resuming from the checkpoint") >= 2


@pytest.mark.long
def test_a_study_runs_through_a_launcher_and_is_judged_by_each_metric(train, tmp_path):
    study, out = tmp_path / "study.yaml", tmp_path / "my study"
    study.write_text(
        "keys: env=boyan steps=5\nmetric: [rmsve, rmspbe]\nscore: final\nmethods: {a: algo=td}"
    )
    reproduce.main([str(study), "hydra/launcher=submitit_local", f"out={out}"])
    alone = train("algo=td env=boyan steps=5")
    assert any(out.glob(".submitit/*"))
    means = [float(row["mean"]) for row in rows(out / "best.csv")]
    assert means == pytest.approx([alone.final(name).item() for name in ("rmsve", "rmspbe")])
