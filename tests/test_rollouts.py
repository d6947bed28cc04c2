"""Learning from rollouts, as PQN does."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchtd
from torchtd import Transition
from torchtd.agents.rollout import Collect, shuffled
from torchtd.errors import InputError
from torchtd.losses import TDRC, Greedy, SemiGradient, Trace, Trajectories, cuts
from torchtd.nets import AuxHead

SIZES = "num_envs=3 algo.rollout=4 algo.epochs=2 algo.minibatches=3 dtype=float64"
POLE = f"{SIZES} env=cartpole env.time_limit=6 net.hidden=[5] eval.episodes=0 algo.normalize=false"


def seed_and_update(seed, update):
    return torch.tensor([seed, update], dtype=torch.int32)


@given(st.integers(0, 2**31 - 1), st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_an_epoch_takes_each_step_once(seed, count, size, epoch):
    rows = [shuffled(*seed_and_update(seed, epoch * count + i), count, size) for i in range(count)]
    assert sorted(torch.cat(rows).tolist()) == list(range(count * size))


def test_any_two_steps_meet_about_as_often_as_in_a_true_shuffle():
    updates = torch.arange(4000, dtype=torch.int32)
    rows = torch.func.vmap(lambda i: shuffled(updates[7], i, 4, 6))(updates)
    present = torch.zeros(4000, 24).scatter(1, rows, 1)
    shares = (present.T @ present / 1000)[~torch.eye(24, dtype=torch.bool)]
    assert (shares - 5 / 23).abs().max() < 0.06


@pytest.fixture
def collected(monkeypatch):
    steps, usual = [], Collect.__call__

    def spy(self, update):
        steps.append(update.batch)
        usual(self, update)

    monkeypatch.setattr(Collect, "__call__", spy)
    return steps


@pytest.mark.parametrize("algo", ["pqn", "pqn algo.cut=retrace", "qrc"])
def test_the_trainer_takes_the_steps_of_a_plain_loop(train, collected, algo):
    words = f"algo={algo} {POLE} optim=radam steps=36 algo.epsilon=0.5 optim.clip_norm=0.7"
    q = torchtd.load(train(f"{words} optim.lr=0").path).network
    found = train(f"{words} optim.lr=0.1").weights[0]

    loss = SemiGradient(q, target=Greedy())
    if algo == "qrc":
        loss = TDRC(q, AuxHead(5, 2).double(), target=Greedy())
    optimizer = torch.optim.RAdam(loss.param_groups(0.1))
    for i in range(3):
        steps = [x.tensors() for x in collected[-12:][4 * i : 4 * i + 4]]
        batch = Transition(**{k: torch.stack([x[k] for x in steps]) for k in steps[0]})
        if algo != "qrc":
            trace = Trace(0.95, cuts.retrace if "retrace" in algo else cuts.peng)
            returns = Trajectories(loss, trace=trace).returns(batch)
            batch = batch._replace(reward=returns, discount=0 * returns)
        for update in range(6 * i, 6 * i + 6):
            rows = shuffled(*seed_and_update(0, update), 3, 4)
            optimizer.zero_grad()
            loss(batch.map(lambda x, rows=rows: x.flatten(0, 1)[rows])).backward()
            torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.7)
            optimizer.step()
    assert any(x.first.any() for x in collected[-11:])
    torch.testing.assert_close({k: w[0] for k, w in found.items()}, q.state_dict())


def test_the_weights_stand_still_until_a_rollout_is_whole(population):
    runs = population(f"algo=pqn {POLE}")
    runs.start(torchtd.engine.Engine(), None)
    seen = []
    for step in range(1, 10):
        runs.advance(3 * step, 1)
        seen.append(runs.weights()["head.bias"].sum().item())
    assert np.flatnonzero(np.diff(seen)).tolist() == [2, 6]


@pytest.mark.parametrize(
    "words",
    [
        f"algo=pqn {POLE}",
        f"algo=pqn {SIZES} env=gym env.id=Taxi-v4 net.hidden=[3] eval.episodes=0",
        f"algo=td {SIZES} env=boyan algo.lam=0.5",
        f"algo=rg {SIZES} env=boyan",
        f"algo=sarsa {SIZES} env=mountain_car algo.lam=0.5 eval.episodes=0",
    ],
)
def test_a_run_in_a_batch_resumes_to_the_run_alone(train, words):
    batch = train(f"{words} steps=12 num_seeds=2 eval_every=5")
    train(f"{words} steps=20 num_seeds=2 eval_every=5", out=batch.path)
    alone = train(f"{words} steps=24 seed=1")
    assert batch.metrics["step"].tolist() == [0, 12, 24]
    assert np.ptp(alone.metrics["weight_norm"]) > 0
    for name, w in alone.weights[0].items():
        torch.testing.assert_close(batch.weights[0][name][1], w[0])


def test_compiled_rollouts_are_the_eager_ones(train):
    words = f"algo=pqn {POLE} steps=120 num_seeds=2"
    compiled, eager = (train(f"{words} engine={x}").weights for x in ("compiled", "eager"))
    torch.testing.assert_close(compiled, eager)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=pqn algo.minibatches=7", "must divide a rollout's 2048 steps"),
        ("algo=pqn episodes=5", "budget in episodes"),
        ("algo=pqn algo.rollout=0", "peng is for action values, on rollouts"),
        ("algo=dqn algo.rollout=8", "a target network"),
        ("algo=qrc algo.rollout=8 algo.replay=1000", "does not combine with algo.replay"),
        ("algo=qrc algo.rollout=8 algo.lam=0.5", "semi-gradient rules"),
        ("algo=pqn optim=obgd", "needs eligibility traces"),
    ],
)
def test_what_does_not_suit_rollouts_is_refused(train, words, message):
    with pytest.raises(InputError, match=message):
        train(f"{words} env=cartpole")
