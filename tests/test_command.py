"""The command line and the run folder."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml
from conftest import Result, contents
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import torchtd
from torchtd import train as command
from torchtd.config.files import options
from torchtd.errors import InputError
from torchtd.nets import MLP

TRAIN = [sys.executable, "-m", "torchtd.train"]


def events(folder):
    (run,) = (folder / "tensorboard").iterdir()
    return EventAccumulator(str(run)).Reload()


def test_help_describes_every_algorithm_and_problem():
    text = subprocess.check_output([*TRAIN, "--help"], text=True)
    for name, line in (options("algo") | options("env")).items():
        assert len(line) > 10
        assert f"  {name:<29}{line}" in text


def test_the_run_folder(train):
    result = train("algo=tdc env=baird steps=2.5e1 eval_every=10 num_seeds=3 optim.lr=[0.01,0.02]")
    metrics, summary = result.metrics, result.summary
    assert metrics.pop("step").tolist() == [0, 10, 20, 25]
    assert {x.shape for x in metrics.values()} == {(2, 3, 4)}
    assert (summary["format"], summary["status"], summary["engine"]) == (4, "finished", "eager")
    second, errors = summary["settings"][1], metrics["rmsve"][1].astype(float)
    assert second["params"] == {"optim.lr": 0.02}
    for kind, values in (("final", errors[:, -1]), ("average", errors.mean(1))):
        assert_allclose(
            [*second[kind]["rmsve"].values()], [values.mean(), values.std(ddof=1) / 3**0.5]
        )
    config = yaml.safe_load((result.path / "config.yaml").read_text())
    assert config["versions"] == {"torchtd": torchtd.__version__, "torch": torch.__version__}
    assert "auto" not in json.dumps(config | {"out": None})
    assert torch.load(result.path / "checkpoint.pt", weights_only=True)["format"] == 4


def test_tensorboard_has_means_bands_weights_and_hyperparameters(train):
    result = train("algo=tdc env=baird steps=20 eval_every=10 num_seeds=3")
    board, errors = events(result.path), result.metrics["rmsve"][0]
    assert_allclose([e.value for e in board.Scalars("rmsve/mean")], errors.mean(0), rtol=1e-6)
    assert board.Scalars("rmsve/low")[-1].value < board.Scalars("rmsve/high")[-1].value
    assert board.Scalars("weights/w7")[0].value == 10
    assert b"algo.aux_lr_ratio" in b"".join(board.PluginTagToContent("hparams").values())


def test_weights_load_into_the_plain_module(train):
    result = train("algo=td env=boyan net=mlp net.hidden=[3] steps=5 seed=4 num_seeds=2")
    network = MLP(4, 1, hidden=[3])
    network.load_state_dict({name: w[1] for name, w in result.weights[0].items()})
    agent = torchtd.load(result.path, seed=5)
    assert agent.values(0) == network(torch.eye(4)[:1])
    with pytest.raises(InputError, match="seeds 4 to 5"):
        torchtd.load(result.path, seed=0)


def test_a_tuned_step_size_belongs_to_its_optimizer(population):
    sizes = {
        population(f"algo=tdc env=baird {w}").setting["optim.lr"]
        for w in ("", "optim=adagrad", "optim=adam net=mlp")
    }
    assert len(sizes) == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=tcd", "Unknown algo 'tcd'"),
        ("env=bairds", "Did you mean 'baird'"),
        ("optim.lrr=1", "Did you mean 'optim.lr'"),
        ("num_seed=3", "Did you mean 'num_seeds'"),
        ("+algo.lambda=0.5", "Unknown key 'algo.lambda'"),
        ("optim.lr=-1", "optim.lr must be a number, at least 0"),
        ("optim.lr=nan", "optim.lr must be"),
        ("optim.lr=[0.1,0.1]", "none twice"),
        ("optim.lr=0.1,0.2", "Ambiguous value"),
        ("optim.lr=[0.1", "Cannot read"),
        ("env.gamma=1.5", "env.gamma must be a number, at least 0, at most 1"),
        ("num_seeds=0", "num_seeds must be a whole number, at least 1"),
        ("metrics=[rmse]", "Unknown metric 'rmse'"),
        ("steps=2e9 eval_every=1", "One run's metrics"),
        ("steps=2.5", "steps must be a whole number"),
        ("steps=5 episodes=5", "not both"),
        ("seed=2147483647 num_seeds=2", "seed \\+ num_seeds"),
        ("num_seeds=1e9", "GB of memory"),
        ("net=mlp net.hidden=[1000000,1000000]", "GB of memory"),
        ("algo=sarsa env=acrobot features.tiles=100", "the limit is"),
        ("env=random_mdp env.states=1e9", "random MDP may have"),
        ("algo=sarsa env=boyan", "no choice of actions"),
        ("algo=sarsa env=collision", "every action in every state"),
        ("algo=mc env=baird", "need episodes"),
        ("algo=td env=baird env.gamma=1", "no finite values"),
        ("algo=differential_td env=boyan", "continuing task"),
        ("algo=differential_td env.gamma=0.9", "do not discount"),
        ("algo=differential_td algo.lam=1", "must be below 1"),
        ("algo=differential_sarsa env=gym env.id=CartPole-v1", "continuing task"),
        ("algo=mc_weighted env=boyan net=mlp", "linear by nature"),
        ("algo=mc_ordinary env=baird", "episodes terminate"),
        ("algo=rg env=gym env.id=CartPole-v1", "second successor"),
        ("algo=rg algo.lam=0.5", "no form with eligibility traces"),
        ("algo=td algo.lam=[0,0.5] algo.n=2", "not both"),
        ("algo=tdc algo.n=2", "n-step state values"),
        ("algo=etd algo.n=2", "no n-step form"),
        ("algo=etd algo.interest=[1,2]", "each of the 7 states"),
        ("algo=dqn algo.lam=0.5", "replay breaks the order"),
        ("algo=sarsa algo.replay=100", "stale when replayed"),
        ("algo=q_learning algo.double=true", "double Q needs"),
        ("algo=lstd net=mlp", "linear by nature"),
        ("algo=lstd algo.average=true", "LSTD combines only"),
        ("algo=wis_gtd net=mlp", "linear state values"),
        ("algo=tdc net=averager", "one-step TD"),
        ("algo=td net=averager optim.lr=0.5", "up to 0.1429"),
        ("net=spiral", "belongs to env=spiral"),
        ("algo=sarsa env=maze updates=expected", "finite prediction problem"),
        ("optim.nesterov=true", "requires a momentum"),
        ("algo=dqn env=cartpole net=conv", "images"),
        ("net=custom", "needs net._target_"),
        ("net=custom net._target_=nowhere.Net", "Cannot import"),
        ("net=custom net._target_=torch.nn.ReLU", "no parameters"),
        ("net=custom net._target_=networks.too_wide", r"must return \[1\] or \[1, 1\]"),
        ("env=file env.file=absent.yaml", "Cannot read the MDP file"),
        ("env=gym env.id=CartPole-v9", "Cannot make the environment"),
        ("algo=dqn env=gym env.id=Pendulum-v1", "continuous actions"),
        ("algo=sarsa env=gym env.id=CartPole-v1 features=tiles", "features.low"),
        ("algo=td env=cartpole env.policy=[0.5,0.6]", "sum to 1"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(train, tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        train(words)
    assert not list(tmp_path.iterdir())


def test_a_missing_gpu_is_named(train, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no CUDA GPU"):
        train("device=cuda")


def test_an_error_is_one_line_and_a_failing_exit(tmp_path):
    (tmp_path / "file").touch()
    done = subprocess.run([*TRAIN, "out=file/run"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: Cannot write file/run: Not a directory.\n")


def test_a_key_that_does_nothing_is_pointed_out(train, caplog):
    train("algo=td steps=1 algo.aux_lr_ratio=2 optim.lr=0.1")
    assert [r.message for r in caplog.records if "no effect" in r.message] == [
        "Note: algo.aux_lr_ratio has no effect on this run."
    ]


def test_default_folders_differ_and_hydra_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    for _ in range(2):
        command.main(["steps=1"])
    assert os.listdir() == ["runs"]
    assert sorted(os.listdir("runs")) == ["now_tdc_baird", "now_tdc_baird_2"]


@pytest.mark.parametrize("name", ["é a=b,[c]", "it's ${x}", "123", "a\\b"])
def test_awkward_paths_stay_as_typed(train, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert train("steps=1", out=name).summary["status"] == "finished"
    assert os.listdir() == [name]


def test_a_multiruns_jobs_get_named_folders_and_can_be_extended(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for steps in (2, 4):
        train(f"-m algo=td,tdc steps={steps}", out="my multirun")
    assert os.listdir() == ["my multirun"]
    for job in ("algo=td", "algo=tdc"):
        assert Result(Path("my multirun", job)).metrics["step"][-1] == 4


def test_a_finished_run_is_reported_and_another_is_refused(train, capsys):
    first = train("steps=20 optim.lr=0.01")
    before, table = contents(first.path), capsys.readouterr().out
    train("steps=20 optim.lr=0.01 workers=1", out=first.path)
    assert capsys.readouterr().out == table
    for words, message in (
        ("steps=10 optim.lr=0.01", "at least steps=20"),
        ("steps=20", "optim.lr was"),
    ):
        with pytest.raises(InputError, match=message):
            train(words, out=first.path)
    assert contents(first.path) == before
    assert train("steps=200 optim.lr=0.01", out=first.path).metrics["step"].tolist() == list(
        range(201)
    )


@pytest.mark.parametrize("name", ["config.yaml", "summary.json"])
def test_other_peoples_files_are_not_overwritten(train, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="Choose another"):
        train("steps=1", out=tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_only_the_named_metrics_are_kept_and_divergence_is_still_judged(train):
    words = "algo=td env=random_walk steps=30 num_seeds=2 optim.lr=[0.1,50]"
    every, one = train(words), train(f"{words} metrics=[rmspbe]")
    assert one.metrics.keys() == {"step", "rmspbe"}
    assert_array_equal(one.metrics["rmspbe"], every.metrics["rmspbe"])
    assert [s["diverged"] for s in one.summary["settings"]] == [0, 2]
    assert train("algo=sarsa env=maze steps=3 metrics=reward_rate").metrics.keys() == {
        "step",
        "reward_rate",
    }
