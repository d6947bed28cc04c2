"""Our tasks against Gymnasium's, and Gymnasium's through the bridge."""

from functools import partial
from pathlib import Path

import environments
import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import torchtd
from torchtd.envs.finite_control import cliff_walking
from torchtd.envs.gym_bridge import TRAINING, Driver, make_env
from torchtd.envs.puddle_world import PuddleWorld
from torchtd.envs.registered import ENVIRONMENTS, gym_id

TWO_STEPS = "env=gym env.id=environments:TwoSteps-v0 net=linear optim=sgd eval.episodes=1"


@pytest.mark.parametrize(
    ("name", "env_id", "push"),
    [
        ("cartpole", "CartPole-v1", lambda obs: 1),
        ("mountain_car", "MountainCar-v0", lambda obs: 2 * (obs[1] > 0)),
        ("acrobot", "Acrobot-v1", lambda obs: 2 * (obs[5] > 0)),
    ],
)
def test_tasks_follow_gymnasium_step_for_step(name, env_id, push):
    task, env, rng = (
        gym.make(gym_id(name)).unwrapped.task,
        gym.make(env_id).unwrapped,
        np.random.default_rng(0),
    )
    obs, ends = env.reset(seed=0)[0], 0
    for _ in range(800):
        state = torch.tensor(np.array(env.state, float))
        action = int(push(obs) if rng.random() < 0.8 else rng.integers(env.action_space.n))
        obs, reward, terminated, _, _ = env.step(action)
        state, *ours = task.step(state, torch.tensor(action), None)
        assert [x.item() for x in ours] == [reward, terminated]
        if name == "mountain_car" and terminated:  # The book's track ends at the goal.
            obs[0] = 0.5
        assert_allclose(task.observe(state), obs, atol=1e-6)
        if terminated:
            obs, ends = env.reset()[0], ends + 1
    assert ends >= 2
    starts = np.array([env.reset() and env.state for _ in range(500)])
    corners = [task.reset(torch.full([task.reset_draws], u)) for u in (0.0, 1.0)]
    assert_allclose(corners, [starts.min(0), starts.max(0)], atol=3e-3)


def test_the_cliff_is_gymnasiums():
    theirs = gym.make("CliffWalking-v1").unwrapped.P
    for state, action, _, after, reward, terminal, _ in zip(*cliff_walking().outcomes, strict=True):
        assert theirs[state][action] == [(1, 47 if terminal else after, reward, terminal)]


@pytest.mark.parametrize("name", ENVIRONMENTS)
@pytest.mark.filterwarnings("error")
def test_our_problems_pass_gymnasiums_check(name):
    file = {"file": Path(__file__).parents[1] / "examples/corridor.yaml"} if name == "file" else {}
    env = gym.make(gym_id(name), **file).unwrapped
    check_env(env)
    with pytest.raises(ValueError, match="is not in"):
        env.step(-1)


@pytest.mark.parametrize("replay", [0, 10])
@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_only_a_termination_stops_the_bootstrap(train, replay, terminated, truncated, target):
    flags = f"+env.kwargs.terminated={terminated} +env.kwargs.truncated={truncated}"
    words = (
        f"algo=td {TWO_STEPS} {flags} net.initial=10 env.gamma=0.9 optim.lr=1 algo.replay={replay}"
    )
    values = train(f"{words} steps=60 eval_every=60").weights[0]["weight"].flatten()
    # The final observation is never acted from: a reset is not a transition.
    assert_allclose(values, [1 + 0.9 * target, target, 10], atol=1e-3)


def test_actions_and_observations_keep_their_offsets(train):
    result = train(f"algo=sarsa {TWO_STEPS} algo.epsilon=1 steps=30 eval_every=15")
    assert environments.TwoSteps.received == {-1, 0, 1}
    assert result.final("episode_length").item() == result.final("eval_return").item() == 2
    assert {torchtd.load(result.path).act(12) for _ in range(40)} == {-1, 0, 1}


def test_blackjacks_table_has_704_cells(train):
    result = train("algo=q_learning env=gym env.id=Blackjack-v1 net=linear steps=5 eval.episodes=0")
    assert result.weights[0]["weight"].shape == (1, 704, 2)
    assert torchtd.load(result.path).act((13, 2, 1)) in (0, 1)


def test_seeds_share_no_stream_and_only_the_first_reset_is_seeded():
    starts = []
    for seed in (0, 1, 0):
        driver = Driver(partial(make_env, "CartPole-v1", 1), seed, TRAINING)
        starts.append([driver.step(0) and driver.obs[0] for _ in range(4)])
    assert starts[0] == starts[2]
    assert len({*starts[0], *starts[1]}) == 8


@pytest.mark.parametrize("env", ["cartpole", "gym env.id=CartPole-v1"])
def test_evaluating_changes_nothing_in_training(train, env):
    words = f"algo=sarsa env={env} net=mlp net.hidden=[4] steps=40 eval.max_steps=12"
    never, often = (train(f"{words} {w}") for w in ("eval.episodes=0", "eval_every=10"))
    assert_array_equal(never.final("weight_norm"), often.final("weight_norm"))
    assert 8 <= often.final("eval_return").item() <= 12


def test_time_limits_are_set_on_purpose(train):
    limits = [make_env("MountainCar-v0", limit).spec.max_episode_steps for limit in (None, 0, 7)]
    assert limits == [200, None, 7]
    result = train("algo=sarsa env=gym env.id=MountainCar-v0 steps=1 eval.episodes=0")
    assert yaml.safe_load((result.path / "config.yaml").read_text())["env"]["time_limit"] == 200


def test_minatar_is_reproducible_and_replayed_as_booleans(train):
    words = "algo=dqn env=gym env.id=MinAtar/Breakout-v1 net=conv steps=30 eval_every=30"
    words += " algo.learning_starts=5 algo.replay=50 eval.episodes=2"
    first, second = train(words), train(words)
    assert_array_equal(first.metrics["weight_norm"], second.metrics["weight_norm"])
    saved = torch.load(first.path / "checkpoint.pt", weights_only=True)
    replay = saved["runs"]["state"][0]["learner"]["replay"]
    assert (replay["obs"].dtype, replay["obs"].shape) == (torch.bool, (1, 50, 10, 10, 4))


def test_an_environment_that_cannot_be_restored_starts_a_new_episode(train, caplog):
    words = "algo=dqn env=gym env.id=environments:Unrestorable-v0 eval_every=10 eval.episodes=0"
    folder = train(f"{words} steps=13").path
    result = train(f"{words} steps=30", out=folder)
    assert "cannot be restored" in caplog.text
    assert result.metrics["episode_length"][0, 0, 1:].tolist() == [5, 5, 5]


@pytest.mark.parametrize("env", ["cartpole", "gym env.id=CartPole-v1"])
def test_predicting_a_given_policy(train, env):
    words = f"algo=td env={env} env.policy=environments.lean env.gamma=0.5 net=mlp optim=adam"
    result = train(f"{words} optim.lr=0.01 net.hidden=[8] steps=300 eval_every=300")
    assert result.final("start_value").item() == pytest.approx(2, abs=0.1)
    assert not result.final("episode_length").item() < 100


def test_a_trained_agent_can_be_the_policy(train):
    agent = train("algo=sarsa env=mountain_car steps=20 eval.episodes=0").path
    result = train(f"algo=tdc env=mountain_car env.policy={agent} algo.epsilon=0.2 steps=40")
    assert result.final("start_value").item() < 0


@pytest.mark.parametrize(
    ("at", "action", "reward", "terminated"),
    [
        ((0.2, 0.2), 0, -1, False),
        ((0.2, 0.7), 0, -41, False),  # The middle of the first puddle
        ((0.55, 0.5), 3, -21, False),  # Half way into the second
        ((0.4, 0.75), 2, -81, False),  # The middle of both
        ((0.04, 0.72), 1, -1, False),  # On the edge of a rounded end
        ((0.98, 0.91), 2, -1, True),
    ],
)
def test_puddle_world_charges_by_depth(at, action, reward, terminated):
    uniform = torch.zeros(2, dtype=torch.float64)
    state, *outcome = PuddleWorld().step(uniform.new_tensor(at), torch.tensor(action), uniform)
    assert outcome == [pytest.approx(reward), terminated]
    assert state.max() <= 1


def test_puddle_worlds_noise_is_gaussian_and_no_episode_starts_at_the_goal():
    task, uniform = PuddleWorld(noise=0.02), torch.rand(20_000, 2, dtype=torch.float64)
    middle = uniform.new_tensor([0.5, 0.2])
    moves = torch.vmap(lambda u: task.step(middle, torch.tensor(2), u)[0])(uniform) - middle
    np.testing.assert_allclose(moves.mean(0), [0.05, 0], atol=5e-4)
    np.testing.assert_allclose(moves.T.cov(), 0.02**2 * np.eye(2), atol=2e-5)
    assert torch.vmap(task.reset)(uniform).sum(1).max() < 1.9
