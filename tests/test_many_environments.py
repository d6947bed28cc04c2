"""`num_envs`: one update for each step of many environments."""

import numpy as np
import pytest
import torch
from linear_updates import linear

from torchtd.agents.preparing import Weigh
from torchtd.errors import InputError
from torchtd.losses import Emphasis, NStep, Online, Sarsa, SemiGradient, Trace

POLE = "net=linear features=own optim=sgd env.time_limit=5 eval.episodes=0"


@pytest.fixture
def seen(monkeypatch):
    """The batches that a run's learner is given."""
    batches, usual = [], Weigh.__call__

    def record(self, update):
        batches.append(update.batch)
        usual(self, update)

    monkeypatch.setattr(Weigh, "__call__", record)
    monkeypatch.setattr("torchtd.engine.runs.Runs._can_batch", lambda *_: False)
    return batches


@pytest.mark.parametrize(
    ("words", "target", "options"),
    [
        (
            "algo=etd env=random_walk algo.lam=0.5",
            None,
            {"trace": Trace(0.5), "emphasis": Emphasis()},
        ),
        (f"algo=sarsa env=cartpole {POLE} algo.lam=0.9", Sarsa(), {"trace": Trace(0.9)}),
        (f"algo=sarsa env=gym env.id=CartPole-v1 {POLE} algo.n=3", Sarsa(), {"n_step": NStep(3)}),
    ],
)
def test_the_update_is_the_mean_of_streams_with_memories_of_their_own(
    train, seen, words, target, options
):
    result = train(f"{words} num_envs=3 steps=36 eval_every=18 optim.lr=0.1 dtype=float64")
    found, batches = result.weights[0]["weight"][0], seen[-12:]
    value = linear(np.zeros(found.shape))
    streams = [Online(SemiGradient(value, target=target), **options) for _ in range(3)]
    optimizer = torch.optim.SGD(value.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        for i, each in enumerate(streams):
            (each(batch.map(lambda x, i=i: x[i : i + 1])) / 3).backward()
        optimizer.step()
    assert found.any()
    torch.testing.assert_close(found, value.weight.detach())
    assert result.metrics["step"].tolist() == [0, 18, 36]
    paths = torch.stack([batch.obs for batch in batches], 1).flatten(1)
    assert len(paths.unique(dim=0)) == 3


@pytest.mark.parametrize("env", ["env=cartpole", "env=gym env.id=CartPole-v1"])
def test_replay_and_a_target_network_count_frames_and_resume(train, tmp_path, env):
    words = f"algo=dqn {env} {POLE} num_envs=4 num_seeds=2 algo.replay=40 algo.n=2 eval_every=8"
    words += " algo.learning_starts=16 algo.target_every=8 algo.batch_size=4 optim.lr=0.1"
    whole = train(f"{words} steps=64")
    train(f"{words} steps=24", tmp_path / "parts")
    resumed = train(f"{words} steps=64", tmp_path / "parts")
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
    assert (whole.metrics["weight_norm"][0] > 0).tolist() == 2 * [3 * [False] + 6 * [True]]
    assert np.nanmax(whole.metrics["episode_length"]) == 5


def test_a_budget_that_is_no_multiple_is_rounded_up(train):
    result = train("algo=td env=boyan num_envs=8 steps=20 eval_every=5")
    assert result.metrics["step"].tolist() == [0, 8, 16, 24]


def test_a_method_of_one_stream_refuses_more(train):
    with pytest.raises(InputError, match="num_envs must be 1"):
        train("algo=mc env=random_walk num_envs=2")
