"""Stopping, resuming and chunking change no result."""

import errno
import random
import signal
import subprocess
import sys
import time

import pytest
import torch
from conftest import Result, contents, logged_steps, wait_for
from filelock import FileLock
from numpy.testing import assert_allclose, assert_array_equal
from recorded_weights import CASES, COMMON, recorded
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchtd.errors import InputError, Interrupted
from torchtd.experiment.population import Population
from torchtd.store import collection, files, folder

TRAIN = [sys.executable, "-m", "torchtd.train"]


def assert_same(ours, theirs):
    assert ours.metrics.keys() == theirs.metrics.keys()
    for name, values in theirs.metrics.items():
        assert_array_equal(ours.metrics[name], values)
    torch.testing.assert_close(ours.weights, theirs.weights, rtol=0, atol=0, equal_nan=True)
    assert ours.summary["settings"] == theirs.summary["settings"]
    assert logged_steps(ours.path) == logged_steps(theirs.path)


class Killed(BaseException):
    pass


def kill_at_write(monkeypatch, number):
    """Dies halfway through writing a file, and cleans nothing up."""
    writes, usual = iter(range(10**9)), folder.write_atomically

    def write(path, how):
        if next(writes) == number:
            path.with_name(f".{path.name}.torchtd-partial").write_bytes(b"half")
            raise Killed
        usual(path, how)

    for module in (folder, files):
        monkeypatch.setattr(module, "write_atomically", write)


@pytest.mark.parametrize("case", CASES)
def test_every_algorithm_reaches_its_recorded_weights_and_survives_a_kill(
    train, monkeypatch, tmp_path, case
):
    words = f"{case} {COMMON}"
    whole = train(words)
    torch.testing.assert_close(whole.weights, recorded()[case], rtol=1e-10, atol=1e-13)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at_write(patch, 10)
        train(f"{words} checkpoint_seconds=0", out=tmp_path / "killed")
    steps = torch.load(tmp_path / "killed/checkpoint.pt", weights_only=True)["runs"]["state"][0]
    assert 0 < steps["step"][0] < 24
    assert_same(train(words, out=tmp_path / "killed"), whole)


def test_a_kill_in_any_write_of_a_chunked_run_loses_nothing(train, monkeypatch, tmp_path):
    words = "algo=td env=boyan algo.lam=0.5 steps=2 num_seeds=3 chunk_runs=2 checkpoint_seconds=0"
    whole, kills = train(words), 0
    while True:
        out = tmp_path / f"killed{kills}"
        with monkeypatch.context() as patch:
            kill_at_write(patch, kills)
            try:
                train(words, out=out)
                break
            except Killed:
                kills += 1
        assert_same(train(words, out=out), whole)
    assert kills > 8


@pytest.mark.parametrize(
    "words",
    [
        "algo=tdrc env=collision algo.lam=[0.3,0.9] algo.emphasis=true "
        "optim=adam algo.average=true",
        "algo=differential_sarsa env=access_control algo.n=[1,3] algo.explore_steps=80",
        "algo=dqn env=cartpole net.hidden=[4] algo.replay=30 algo.n=3 algo.learning_starts=10 "
        "algo.target_every=8 eval.max_steps=10",
        "algo=qrc_lambda env=gym env.id=CartPole-v1 net.hidden=[4] eval.episodes=1",
        "algo=lstd env=boyan algo.lam=0.5 chunk_runs=1",
        "algo=mc env=boyan net=custom net._target_=networks.dropout",
        "algo=tdc env=baird engine=compiled",
    ],
)
def test_37_steps_and_63_more_are_100(train, words):
    words += " num_seeds=2 eval_every=25"
    whole, parts = train(f"{words} steps=100"), train(f"{words} steps=37")
    assert_same(train(f"{words} steps=100", out=parts.path), whole)
    assert [0, 25, 50, 75, 100] in logged_steps(parts.path).values()


def test_logarithmic_points_survive_extension(train):
    words = "algo=td env=boyan eval_per_decade=2"
    whole, parts = train(f"{words} steps=100"), train(f"{words} steps=15")
    assert whole.metrics["step"].tolist() == [0, 1, 3, 10, 32, 100]
    assert_same(train(f"{words} steps=100", out=parts.path), whole)


@pytest.mark.parametrize("most", [2, 7])
@pytest.mark.parametrize(
    "words",
    [
        "algo=td env=collision algo.lam=[0,0.5] optim.lr=[0.1,100]",
        "algo=sarsa env=maze optim.lr=[0.1,0.3] algo.n=[1,2] env.time_limit=8",
    ],
)
def test_chunks_give_the_results_of_one_batch(train, monkeypatch, words, most):
    words += " steps=20 eval_every=5 num_seeds=3 dtype=float64"
    whole = train(words)
    monkeypatch.setattr(collection, "_NUMBERS_AT_ONCE", 20)
    chunked = train(f"{words} chunk_runs={most}")
    assert (chunked.path / "checkpoint_2.pt").exists()
    for name, values in whole.metrics.items():
        assert_allclose(chunked.metrics[name], values, rtol=1e-9)
    torch.testing.assert_close(chunked.weights, whole.weights)
    for ours, theirs in zip(chunked.summary["settings"], whole.summary["settings"], strict=True):
        assert (ours["diverged_seeds"], ours.get("theory")) == (
            theirs["diverged_seeds"],
            theirs.get("theory"),
        )
    for run in (whole.path / "tensorboard").iterdir():
        boards = (
            EventAccumulator(str(x.path / "tensorboard" / run.name)) for x in (chunked, whole)
        )
        highs = [[e.value for e in board.Reload().Scalars("weight_norm/high")] for board in boards]
        assert_allclose(*highs, rtol=1e-5)


def test_compiled_chunks_give_the_same_bits(train):
    words = "algo=tdc env=baird engine=compiled steps=50 num_seeds=7"
    chunked, whole = train(f"{words} chunk_runs=3"), train(words)
    torch.testing.assert_close(chunked.weights, whole.weights, rtol=0, atol=0)


def test_a_grid_too_big_for_memory_is_chunked_and_keeps_its_chunks(train, monkeypatch):
    words = "algo=td steps=2 num_seeds=40 workers=1"
    with monkeypatch.context() as patch:
        patch.setattr("torchtd.store.chunks.total_memory", lambda device: 50_000)
        small = train(words)
    files = sorted(small.path.glob("checkpoint*"))
    assert len(files) > 1
    extended = train(words.replace("steps=2", "steps=3"), out=small.path)
    assert sorted(small.path.glob("checkpoint*")) == files
    assert_allclose(
        extended.metrics["rmsve"],
        train(words.replace("steps=2", "steps=3")).metrics["rmsve"],
        rtol=1e-6,
    )


def test_an_edited_network_cannot_resume(train, monkeypatch):
    words = "algo=td net=custom net._target_=networks.plain"
    out = train(f"{words} steps=2").path
    monkeypatch.setattr("networks.plain", lambda obs_shape, num_outputs: torch.nn.Linear(8, 1))
    with pytest.raises(InputError, match="names has changed"):
        train(f"{words} steps=4", out=out)
    lines = (out / "config.yaml").read_text("utf-8").splitlines(keepends=True)
    (out / "config.yaml").write_text("".join(x for x in lines if "sha256" not in x), "utf-8")
    with pytest.raises(InputError, match="does not fit"):
        train(f"{words} steps=4", out=out)


def test_nothing_is_destroyed_by_damage_a_rival_or_a_full_disk(train, monkeypatch):
    words = "num_seeds=2 chunk_runs=1"
    out = train(f"{words} steps=10").path
    checkpoint = out / "checkpoint_2.pt"
    sound = checkpoint.read_bytes()
    checkpoint.write_bytes(sound[:-200])
    before = contents(out)
    with pytest.raises(InputError, match=r"checkpoint_2\.pt is damaged"):
        train(f"{words} steps=20", out=out)
    with FileLock(out / ".lock"), pytest.raises(InputError, match="Another process"):
        train(f"{words} steps=20", out=out)
    assert contents(out) == before

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    checkpoint.write_bytes(sound)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(torch, "save", full)
        train(f"{words} steps=20", out=out)
    assert checkpoint.read_bytes() == sound
    assert_same(train(f"{words} steps=20", out=out), train(f"{words} steps=20"))


def signal_at_step(monkeypatch, number, step):
    usual = Population.advance

    def advance(self, *arguments):
        if self.steps == step:
            monkeypatch.setattr(Population, "advance", usual)
            signal.raise_signal(number)
        return usual(self, *arguments)

    monkeypatch.setattr(Population, "advance", advance)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"])
def test_a_signal_saves_and_says_how_to_continue(train, monkeypatch, tmp_path, capsys, name):
    from torchtd.cli.shell import exit_on_errors

    words, out, number = (
        "algo.lam=0.2 steps=30 eval_every=10",
        tmp_path / "a b",
        getattr(signal, name),
    )
    monkeypatch.setattr("torchtd.cli.shell.tune_process", lambda: None)
    signal_at_step(monkeypatch, number, 10)
    with pytest.raises(SystemExit) as stopped:
        exit_on_errors(lambda: train(words, out=out))
    assert stopped.value.code == 128 + number
    assert f"run the same command with 'out={out}'" in capsys.readouterr().err
    assert Result(out).summary["status"] == "interrupted"
    assert Result(out).metrics["step"][1] == 10
    assert_same(train(words, out=out), train(words))


def test_a_signal_while_the_results_are_put_in_place_still_stops(train, monkeypatch, tmp_path):
    """Or a multirun would go on to its next job."""
    usual = folder.RunFolder.publish
    monkeypatch.setattr(
        folder.RunFolder, "publish", lambda self: (signal.raise_signal(signal.SIGINT), usual(self))
    )
    with pytest.raises(Interrupted):
        train("steps=2", out=tmp_path)
    assert Result(tmp_path).summary["status"] == "finished"


def test_a_hosts_handler_is_called_once_the_work_is_saved(train, monkeypatch, tmp_path):
    """Submitit requeues in its handler of SIGUSR2, and ignores SIGTERM."""
    words, out, seen = "steps=30 eval_every=10", tmp_path / "hosted", []
    before = signal.signal(signal.SIGUSR2, lambda *_: seen.append(Result(out).summary["status"]))
    try:
        signal_at_step(monkeypatch, signal.SIGUSR2, 10)
        assert_same(train(words, out=out), train(words))
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert seen == ["interrupted"]


def kill_at_random(train, words, out, kills, longest):
    """Each `kill -9` comes a random time after the command has begun to write."""
    rng, summary = random.Random(0), out / "summary.json"
    for _ in range(kills):
        began = time.time()
        command = [*TRAIN, *words.split(), "checkpoint_seconds=0", f"out={out}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            wait_for(lambda began=began: summary.exists() and summary.stat().st_mtime > began)
            time.sleep(rng.uniform(0, longest))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    steps = torch.load(out / "checkpoint.pt", weights_only=True)["runs"]["state"][0]["step"]
    assert steps.min() > 0
    assert_same(train(words, out=out), train(words))


def test_kill_9_loses_nothing(train, tmp_path):
    words = "algo=tdc algo.lam=0.2 steps=600 eval_every=30"
    kill_at_random(train, words, tmp_path / "killed", 2, 0.4)


@pytest.mark.long
@pytest.mark.parametrize(
    "words",
    [
        "algo=tdrc env=collision algo.lam=0.9 algo.emphasis=true num_seeds=300 chunk_runs=100 "
        "steps=5e6 eval_every=1e4 optim.lr=0.001",
        "algo=dqn env=cartpole num_seeds=4 steps=3e5 eval_every=3000 algo.replay=5000",
    ],
)
def test_thirty_kills_of_compiled_runs_lose_nothing(train, tmp_path, words):
    train(f"{words} steps=1 engine=compiled")
    kill_at_random(train, words, tmp_path / "killed", 30, 2.5)
