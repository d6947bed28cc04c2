"""Values against playouts: `rmsve` without a model, and `overestimation` in control."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch

from torchtd.envs.benchmarks import random_mdp, random_walk
from torchtd.envs.task import FiniteTask, Spaces, Task
from torchtd.errors import InputError
from torchtd.exact import MDP, Chain, Outcomes
from torchtd.features import Lookup
from torchtd.meters import gym_playouts, playouts, value_error
from torchtd.meters.playouts import Clock, TaskPlayouts

LIKE = torch.zeros((), dtype=torch.float64)


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHTD_CACHE", str(tmp_path / "cache"))


def exact_error(chain, values):
    return np.sqrt((values - chain.values) ** 2 @ chain.stationary)


def rolled_out(mdp, seed=0):
    player = TaskPlayouts(FiniteTask(mdp, LIKE), LIKE, Clock(60))
    player.generator.manual_seed(seed)
    b, pi = (Lookup(torch.tensor(p)) for p in (mdp.behavior, mdp.target))
    return player.test_set(lambda x, *_: b(x), lambda x, *_: pi(x), mdp.gamma, None)


def measured(test, values):
    error, stderr = test.errors(torch.tensor(values)[test.obs[:, 0].long()][None])
    return error.item(), stderr.item()


@pytest.mark.parametrize("mdp", [random_mdp(gamma=0.7, states=9), random_walk()])
def test_playouts_give_the_exact_error_with_their_own_noise_taken_out(mdp, monkeypatch):
    monkeypatch.setattr(playouts, "LONGEST_VISIT", 150)
    chain, test = Chain(mdp), rolled_out(mdp)
    for values in (0 * chain.values, np.random.default_rng(0).normal(size=mdp.num_states)):
        error, stderr = measured(test, values)
        assert abs(error - exact_error(chain, values)) < 3 * stderr < 0.2 * error
    noise = float(test.noise @ test.weight) ** 0.5
    assert measured(test, chain.values)[0] < 0.4 * noise


def test_the_standard_error_is_the_spread_between_test_sets(monkeypatch):
    monkeypatch.setattr(playouts, "STATES", 128)
    mdp = random_walk(gamma=0.6)
    errors, stated = np.transpose([measured(rolled_out(mdp, i), np.ones(5)) for i in range(25)])
    assert errors.std() == pytest.approx(stated.mean(), rel=0.35)


def test_gymnasiums_copies_give_the_exact_error(population, monkeypatch):
    monkeypatch.setattr(gym_playouts, "_STEPS_A_SECOND", 400)
    setting = population("algo=td env=gym env.id=FrozenLake-v1 env.gamma=0.9 steps=1").setting
    rows = [
        (state, action, prob, None if ends else after, reward)
        for state, actions in gym.make("FrozenLake-v1").unwrapped.P.items()
        for action, outcomes in actions.items()
        for prob, after, reward, ends in outcomes
    ]
    chain = Chain(MDP.create(Outcomes.of(rows), gamma=0.9, start=np.eye(16)[0]))
    test, values = value_error.make_test_set(setting), np.linspace(0, 1, 16)
    error, stderr = measured(test, values)
    assert abs(error - exact_error(chain, values)) < 3 * stderr < 0.6 * error
    assert test.returns.var(1).max() > 0  # A copy slips in its own way.


class NeverTheSame(gym.Env):
    """Three steps that pay 1. It shows the steps left, and a number that no seed sets."""

    observation_space, action_space = gym.spaces.Box(0, 3, (2,)), gym.spaces.Discrete(2)
    calls = itertools.count()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4
        return self.step(0)[0], {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left, next(self.calls) / 1e9]), 1.0, not self.left, False, {}


gym.register("NeverTheSame-v0", NeverTheSame)


def test_an_environment_that_cannot_be_copied_gives_held_out_returns(train, caplog, monkeypatch):
    monkeypatch.setattr(playouts, "STATES", 300)
    words = "algo=td env=gym env.id=NeverTheSame-v0 env.gamma=1 net=linear steps=1"
    first = train(words).metrics["rmsve"][0, 0, 0]
    assert first == pytest.approx(np.sqrt((1 + 4 + 9) / 3), rel=0.05)
    assert "cannot be copied" in caplog.text


def test_all_methods_and_seeds_share_one_test_set(train, monkeypatch):
    first = train("algo=td env=cartpole steps=1").metrics["rmsve"][0, 0, 0]
    assert first == pytest.approx(14.6, abs=0.1)
    monkeypatch.setattr(value_error, "_played_out", lambda _: pytest.fail("It was made again."))
    others = train("algo=tdc env=cartpole steps=1 seed=5 num_seeds=2").metrics["rmsve"]
    assert (others[..., 0] == first).all()


class Prices(Task):
    """It pays the numbers of a file, one after another."""

    spaces, gamma, time_limit, terminates = Spaces(2, np.zeros(1), np.full(1, 3)), 0.5, 3, False

    def __init__(self, prices=""):
        self.prices = torch.tensor(np.loadtxt(prices))

    def reset(self, uniform):
        return uniform.new_zeros(1)

    def step(self, state, action, uniform):
        return state + 1, self.prices[state.long()][0], state[0] < 0


def test_a_users_task_may_change_its_data_or_fail_past_its_time_limit(train, tmp_path, caplog):
    file = tmp_path / "prices.txt"
    words = f"algo=td env=custom env._target_=test_value_error.Prices +env.prices={file} steps=2"
    for price in (1, 5):
        np.savetxt(file, [price] * 20)
        assert train(words).metrics["rmsve"][0, 0, 0] == pytest.approx(2 * price, rel=0.01)
    for prices, reason in (
        ([1] * 4, "past the time limit"),
        ([1] * 4 + [np.nan] * 20, "not finite"),
    ):
        np.savetxt(file, prices)
        run = train(words)
        assert "rmsve" not in run.metrics
        assert not run.summary["settings"][0]["diverged"]
        assert reason in caplog.text


def test_each_setting_is_judged_on_its_own_problem(train):
    words = "algo=td env=cartpole steps=1 env.gamma=[0,0.5]"
    assert train(words).metrics["rmsve"][:, 0, 0] == pytest.approx([1, 1.9], abs=0.05)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("env=mountain_car", "do not end within 20 steps"),
        ("env=cartpole eval.playout_seconds=1e-9", "take longer than eval.playout_seconds"),
    ],
)
def test_without_true_values_it_says_why(train, caplog, monkeypatch, words, reason):
    for name in ("LONGEST_VISIT", "LONGEST_PLAYOUT"):
        monkeypatch.setattr(playouts, name, 20)
    assert "rmsve" not in train(f"algo=td {words} steps=1").metrics
    assert reason in caplog.text
    with pytest.raises(InputError, match=reason):
        train(f"algo=td {words} steps=1 metrics=[rmsve]")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("env=gym env.id=environments:TwoSteps-v0 +env.kwargs.terminated=true", 5 - (1 + 0.5)),
        # Where an episode is cut short, the last value stands for the rest of the return.
        ("env=gym env.id=environments:TwoSteps-v0", 5 - (1 + 0.5 * 5)),
        ("env=mountain_car features=aggregation eval.max_steps=3", 5 - (-1.5 + 0.25 * 5)),
        ("env=mountain_car features=aggregation eval.max_steps=40", 5 + 2),
    ],
)
def test_overestimation_is_the_first_value_less_the_discounted_return(train, words, expected):
    run = train(f"algo=q_learning {words} env.gamma=0.5 net.initial=5 steps=1 eval.episodes=2")
    assert run.metrics["overestimation"][0, 0, 0] == pytest.approx(expected)


def test_overestimation_is_exact_on_a_finite_mdp(train):
    """Equal values make the greedy policy uniform."""
    words = "algo=q_learning env=random_mdp features=tabular net.initial=5 steps=1"
    mdp = random_mdp()
    uniform = Chain(MDP.create(mdp.outcomes, gamma=mdp.gamma))
    expected = 5 - mdp.start @ uniform.values
    assert train(words).metrics["overestimation"][0, 0, 0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.long
def test_an_mlp_learns_cartpoles_values(train):
    assert train("algo=td env=cartpole net=mlp steps=50000 num_seeds=5").final("rmsve").max() < 4
