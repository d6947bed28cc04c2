"""Every way of stepping Gymnasium, on environments that are written unlike ours."""

import random

import environments
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import torchtd
from torchtd.envs.gym_state import packed, unpacked
from torchtd.errors import InputError
from torchtd.experiment.recording import record
from torchtd.studies.stored import Result

TABLE = "net=linear optim=sgd net.initial=5 env.gamma=1 eval.episodes=2"
CONTROL = f"{TABLE} optim.lr=1 algo.epsilon=1 steps=60 eval_every=31"
WAYS = {
    "one step": f"algo=q_learning {CONTROL}",
    "on-policy, two seeds": f"algo=expected_sarsa {CONTROL} num_seeds=2",
    "traces": f"algo=sarsa algo.lam=0.1 {CONTROL}",
    "n steps, by episodes": f"algo=q_learning algo.n=2 {CONTROL} steps=null episodes=30 "
    "engine=eager",
    "replay": f"algo=dqn {CONTROL} algo.learning_starts=0 algo.target_every=1 algo.batch_size=1 "
    "algo.replay=6 steps=100",
    "prediction": f"algo=td {TABLE} optim.lr=1 steps=9 eval_every=5",
}
AWKWARD = [
    *("Locked", "LockedByMethod", "LockedInSight", "BlankEnd", "NothingAtTheEnd"),
    *("ArrayPay", "OldGenerator", "Rig"),
]


def gym(name, **kwargs):
    options = (f"+env.kwargs.{key}={value}" for key, value in kwargs.items())
    return " ".join([f"env=gym env.id=environments:{name}-v0", *options])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", AWKWARD)
def test_the_start_is_worth_two(train, name, way):
    """A locked door keeps its first value of 5, so it would show in any target that read it."""
    compiled = (name, way) == ("Locked", "one step")
    result = train(f"{gym(name)} {WAYS[way]} {'engine=compiled' if compiled else ''}")
    agent = torchtd.load(result.path)
    with agent.environment() as env:
        assert agent.values(env.reset()[0]).min().item() == pytest.approx(2, abs=0.01)
    for metric in result.metrics.keys() & {"eval_return", "episode_return"}:
        assert (result.final(metric) == 2).all()


@pytest.mark.parametrize("name", AWKWARD)
def test_recording(name):
    log = record(f"environments:{name}-v0", 20)
    assert log["reward"].to_list() == [1] * 40
    if name.startswith("Locked"):
        assert_allclose(log["behavior_prob"], [1 / 3, 1 / 2] * 20)


def test_an_animation_keeps_to_the_mask(train):
    result = train(f"{gym('LockedOnShow')} {WAYS['one step']}")
    assert Result(result.path).animate().total == 2


def test_a_loaded_agent_keeps_to_the_mask(train):
    agent = torchtd.load(train(f"{gym('Locked')} {WAYS['one step']}").path)
    assert agent.act(1) == 3
    assert {agent.act(1, action_mask=[1, 1, 0]) for _ in range(20)} == {1, 2}
    agent = torchtd.load(train(f"{gym('LockedInSight')} {WAYS['one step']}").path)
    assert agent.act({"action_mask": np.array([1, 1, 0])}) != 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"box": True, "obs": "[nan]"}, r"observation \[nan\] is not finite"),
        ({"box": True, "obs": "[1,2]"}, r"observation \[1, 2\] is not in the space Box"),
        ({"obs": 4}, r"observation 4 is not in the space Discrete\(4\)"),
        ({"obs": 1.5}, "observation 1.5 is not in the space"),
        ({"reward": "inf"}, "reward inf is not a finite number"),
        ({"reward": "[1,2]"}, r"reward \[1, 2\] is not a finite number"),
        ({"mask": "[0,0]"}, "mask allows no action"),
        ({"mask": "[1]"}, "for each of the 2 actions"),
    ],
)
def test_a_faulty_step_is_named(train, fault, message):
    with pytest.raises(InputError, match=f"At step 2 of Faulty-v0.*{message}"):
        train(f"algo=q_learning {gym('Faulty', **fault)} steps=5 eval.episodes=0")


@pytest.mark.parametrize("source", ["numpy", "python", "torch", "space", "np_random"])
def test_any_randomness_follows_the_seed_and_resumes_exactly(train, caplog, source):
    def global_states():
        return packed([np.random.get_state(legacy=False), random.getstate(), torch.get_rng_state()])

    words, before = (
        f"algo=sarsa {gym('Noisy', source=source)} {TABLE} eval_every=4",
        global_states(),
    )
    both, part = train(f"{words} steps=12 num_seeds=2"), train(f"{words} steps=7 seed=1")
    alone = train(f"{words} steps=12 seed=1", out=part.path)
    for name in ("reward_rate", "eval_return", "weight_norm"):
        assert_allclose(alone.metrics[name][0, 0], both.metrics[name][0, 1], rtol=1e-6)
    assert len(set(both.metrics["reward_rate"][0, :, 1:].ravel())) > 2
    assert "differ" not in caplog.text
    assert global_states() == before


def test_state_that_cannot_be_seen_is_not_claimed_to_be_restored(train, caplog):
    words = f"algo=sarsa {gym('Noisy', source='hidden')} {TABLE}"
    train(f"{words} steps=8", out=train(f"{words} steps=4").path)
    assert "lock (lock). So from here on they may differ" in caplog.text


def test_minatar_resumes_exactly_wherever_it_stops(train, caplog):
    words = "algo=q_learning env=gym env.id=MinAtar/Breakout-v1 net=linear algo.epsilon=1"
    words += " num_seeds=12 eval_every=40 eval.episodes=1"
    whole, part = train(f"{words} steps=40"), train(f"{words} steps=12")
    assert (torch.load(part.path / "checkpoint.pt")["runs"]["state"][0]["source"]["first"]).any()
    resumed = train(f"{words} steps=40", out=part.path)
    for name, values in whole.metrics.items():
        assert_array_equal(resumed.metrics[name], values)
    assert "differ" not in caplog.text


@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_evaluation_and_a_loaded_agent_see_what_training_saw(train):
    words = "net.hidden=[8] optim.lr=0.03 algo.epsilon=1 steps=150 eval_every=150"
    result = train(f"algo=q_learning {gym('ScaledPrice')[:-3]} {words} eval.episodes=20")
    assert result.final("eval_return").item() == 1
    agent = torchtd.load(result.path)
    env = agent.environment()
    assert all(env.step(agent.act(env.reset(seed=seed)[0]))[1] for seed in range(10))
    log = record("environments:ScaledPrice-v0", 20, behavior=result.path)
    assert log["reward"].to_list() == [1] * 20


@pytest.mark.parametrize(
    ("shape", "channels"), [("[4,9,9]", 4), ("[9,9,4]", 4), ("[9,7]", 1), ("[2,9,9,3]", 6)]
)
def test_channels_are_found_where_they_are(train, shape, channels):
    result = train(f"algo=dqn {gym('Screen', shape=shape)} net=conv steps=1 algo.replay=9")
    assert result.weights[0]["filters.0.weight"].shape[-1] == 9 * channels


def test_pixels_are_scaled_inside_a_dict_too(train):
    agent = torchtd.load(train(f"algo=td {gym('Screen', shape='[2,2]', nested=True)} steps=1").path)
    seen = agent.encoder(agent.batch([agent.environment().reset()[0]]))
    assert_allclose(seen, [[1, 1, 1, 1, 255]])


@pytest.mark.parametrize("name", ["Viewing", "Stocked"])
def test_evaluating_and_resuming_leave_intricate_state_whole(train, name):
    words = f"algo=sarsa {gym(name)} {TABLE} eval_every=3"
    whole, resumed = train(f"{words} steps=9"), train(f"{words} steps=3")
    torch.testing.assert_close(train(f"{words} steps=9", out=resumed.path).weights, whole.weights)
    assert set(resumed.metrics["eval_return"].ravel()) == {2}


def test_a_drawn_layout_is_the_runs_own_everywhere_and_its_luck_is_fresh(train):
    words = f"algo=q_learning {gym('Drawn')} optim.lr=1 algo.epsilon=1 steps=30 num_seeds=4"
    result = train(f"{words} eval_every=5000")
    assert (result.final("eval_return") > 1).all()
    agents = [torchtd.load(result.path, seed=seed) for seed in range(4)]
    levers = [agent.environment().unwrapped.lever for agent in agents]
    assert levers == [agent.act(0) for agent in agents]
    assert len(set(levers)) > 1
    rewards = record("environments:Drawn-v0", 30, behavior=agents[1])["reward"]
    assert (rewards.min() > 1, rewards.n_unique()) == (True, 30)


def test_evaluating_in_a_borrowed_environment_changes_nothing_in_training(train):
    words = f"algo=sarsa {gym('Calendar')} steps=10 eval_every=5 num_seeds=2"
    often, never = train(words), train(f"{words} eval.episodes=0")
    assert_array_equal(often.metrics["episode_return"], never.metrics["episode_return"])


def test_a_given_policy_sees_what_it_sees_elsewhere(train):
    agent = train(f"algo=q_learning {gym('Tolls')} {CONTROL} net.initial=0").path
    result = train(f"algo=td {gym('Tolls')} env.policy={agent} steps=20 eval_every=20")
    assert result.final("episode_return").item() == -2
    environments.TwoSteps.received.clear()
    train(f"algo=td {gym('TwoSteps')} env.policy=environments.by_number steps=4")
    assert environments.TwoSteps.received == {-1, 0}


def test_a_run_that_failed_at_once_does_not_block_its_correction(train, tmp_path):
    with pytest.raises(InputError, match=r"where Gymnasium has \(obs, reward, terminated"):
        train(f"algo=td {gym('OldApi')} steps=1", out=tmp_path)
    words = f"algo=q_learning {gym('Faulty', mask='[1]')} algo.lam=0.99 steps=4"
    with pytest.raises(InputError, match=r"env\.action_mask=false"):
        train(words, out=tmp_path)
    assert train(f"{words} env.action_mask=false", out=tmp_path).summary["status"] == "finished"


@pytest.mark.parametrize("algo", ["dqn", "td"])
def test_few_environments_are_made(train, algo):
    before = environments.Corridor.made
    train(f"algo={algo} {gym('ArrayPay')} steps=40")
    assert environments.Corridor.made - before <= 3 + (algo == "td")  # One is for its test set.


def test_a_saved_environment_can_run_no_code():
    with pytest.raises(Exception, match="not plain data"):
        unpacked(b"cbuiltins\nprint\n.")
