"""Stored work is never stranded, mixed with other work, or written over a user's files."""

import signal
import sys
import textwrap

import pytest
import torch
from conftest import Result
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data as parse
from test_resuming import assert_same, signal_at_step

import torchtd
from torchtd.errors import InputError, Interrupted
from torchtd.experiment.job import Job


def test_an_interrupted_extension_takes_any_budget_from_its_checkpoint_on(train, monkeypatch):
    words = "algo=q_learning env=cartpole net=linear eval_every=5 eval.episodes=1 engine=eager"
    short = train(f"{words} steps=10")
    out, before = (
        short.path,
        (short.metrics["weight_norm"], torchtd.load(short.path).network.weight),
    )
    signal_at_step(monkeypatch, signal.SIGINT, 19)
    with pytest.raises(Interrupted):
        train(f"{words} steps=2e6 checkpoint_seconds=0", out=out)
    (found,) = torchtd.results(out)
    assert (found.config["steps"], found.summary["status"]) == (10, "interrupted")
    torch.testing.assert_close((found["weight_norm"], torchtd.load(out).network.weight), before)
    assert train(f"{words} steps=10", out=out).metrics["step"][-1] == 10

    reached = int(torch.load(out / "checkpoint.pt")["runs"]["state"][0]["step"][0])
    with pytest.raises(InputError, match=f"Give at least steps={reached}"):
        train(f"{words} steps=12", out=out)
    for steps in (reached, 30):
        assert_same(train(f"{words} steps={steps}", out=out), train(f"{words} steps={steps}"))


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    """Writes `mine.py` anew, as a user's editor would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = """
        import gymnasium, torch
        from environments import Corridor

        from my_numbers import SHARES

        LEFT = SHARES[0]

        def lean(obs):
            {remark}
            return obs.new_tensor([LEFT, 1 - LEFT]).expand(len(obs), 2)

        def interest(obs):
            return 1 + lean(obs.float())[:, 0]

        def network(obs_shape, num_outputs):
            return torch.nn.Sequential(torch.nn.LeakyReLU(LEFT), torch.nn.Linear(*obs_shape, 1))

        class Mine(Corridor):
            def pay(self, action):
                return LEFT
    """

    def write(left, remark=""):
        (tmp_path / "mine.py").write_text(textwrap.dedent(source.format(remark=remark)))
        (tmp_path / "my_numbers.py").write_text(f"SHARES = [{left}]")
        for name in ("mine", "my_numbers"):
            sys.modules.pop(name, None)

    yield write
    sys.modules.pop("mine", None)


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    "words",
    [
        "env=cartpole env.policy=mine.lean",
        "env=boyan algo.emphasis=true algo.interest=mine.interest",
        "env=boyan net=custom net._target_=mine.network",
        "env=gym env.id=mine:Mine-v0",
    ],
)
def test_edited_code_is_refused_by_name(train, own_module, words):
    own_module(0.5)
    out = train(f"algo=td {words} steps=1").path
    own_module(0.5, remark='"Only a docstring."  # And a comment')
    train(f"algo=td {words} steps=2", out=out)
    own_module(0.25)
    with pytest.raises(InputError, match=f"what {words.split()[-1]} names has changed"):
        train(f"algo=td {words} steps=3", out=out)


def test_a_retrained_policy_is_refused_by_name(train):
    agent = "algo=sarsa env=mountain_car eval.episodes=0"
    policy = train(f"{agent} steps=3").path
    out = train(f"algo=td env=mountain_car env.policy={policy} steps=1").path
    train(f"{agent} steps=6", out=policy)
    with pytest.raises(InputError, match=r"what env\.policy=.* has changed"):
        train(f"algo=td env=mountain_car env.policy={policy} steps=2", out=out)


def test_only_our_own_files_are_replaced(train, tmp_path):
    out = train("steps=1").path
    theirs = [
        out / "tensorboard" / name for name in ("baseline/events.out.tfevents.1", "run/notes")
    ]
    theirs.append(tmp_path / "multirun/multirun.yaml")
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    train("steps=2", out=out)
    with pytest.raises(InputError, match=r"multirun\.yaml was not written by torchtd"):
        train("algo=td,tdc steps=1 -m", out=tmp_path / "multirun")
    assert [file.read_text() for file in theirs] == ["mine"] * 3
    assert len(list(out.glob("tensorboard/run/events*"))) == 1


@pytest.mark.parametrize("later", ["_save", "_stop_if_asked"])
def test_a_second_signal_does_not_lose_the_requeue(train, monkeypatch, tmp_path, later):
    class RequeuedError(Exception):
        pass

    def requeue(*_):
        raise RequeuedError

    usual = getattr(Job, later)

    def signalled(*arguments):
        signal.raise_signal(signal.SIGTERM)
        usual(*arguments)

    before = signal.signal(signal.SIGUSR2, requeue)
    signal_at_step(monkeypatch, signal.SIGUSR2, 10)
    monkeypatch.setattr(Job, later, signalled)
    try:
        with pytest.raises(RequeuedError):
            train("steps=30 eval_every=10", out=tmp_path / "hosted")
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert Result(tmp_path / "hosted").summary["status"] == "interrupted"


def test_a_multirun_by_hydras_mode_honours_out_and_its_seeds_are_rows_apart(train):
    out = train("hydra.mode=MULTIRUN seed=0,5 steps=1").path
    boards = [EventAccumulator(str(out / f"seed={seed}/tensorboard/run")) for seed in (0, 5)]
    contents = [board.Reload().PluginTagToContent("hparams") for board in boards]
    first, second = (parse(next(iter(content.values()))) for content in contents)
    assert first.group_name != second.group_name
