"""What the fit makes of a log, and what an interval may claim."""

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
import torch
from logs import EXACT, simulate
from torch import nn

from torchtd.offline import Fit, evaluate


def bandit(b, pi, rows=1000, seed=0):
    """The last action is worth 50 and is never drawn. The others pay their number, with noise."""
    rng, b, pi = np.random.default_rng(seed), np.array(b), np.array(pi)
    action = rng.choice(len(b) - 1, rows, p=b[:-1] / b[:-1].sum())
    log = {"episode": np.arange(rows), "reward": action + rng.normal(size=rows)}
    log |= {"behavior_prob": b[action], "target_prob": pi[action], "action": action}
    return log | {f"target_prob_{a}": np.full(rows, p) for a, p in enumerate(pi)}


@pytest.mark.parametrize("told", ["taken", "actions", "policy", "states", "contexts"])
@pytest.mark.parametrize(
    ("b", "pi"),
    [
        ([0.9995, 0.0005], [0.991, 0.009]),
        ([0.5, 0.4995, 0.0005], [0.8, 0.191, 0.009]),
        ([0.25, 0.25, 0.4995, 0.0005], [0.4, 0.4, 0.191, 0.009]),
    ],
)
def test_an_action_that_the_log_never_shows_is_stated_and_voids_the_intervals(b, pi, told):
    log = bandit(b, pi)
    if told in ("taken", "actions"):
        log = {name: x for name, x in log.items() if not name.startswith("target_prob_")}
    if told == "taken":
        del log["action"]
    if told in ("states", "contexts"):
        log["obs"] = log["episode"] % 2 if told == "states" else np.sin(log["episode"])
    result = evaluate(log, 1, fit=Fit(steps=2, hidden=[2], refits=2, folds=2))
    assert result.unseen_share == pytest.approx(0.009)
    assert "never shows 0.9%" in str(result)
    for estimate in result.estimates.values():
        assert estimate.value is not None
        assert (estimate.low, estimate.high) == (None, None)


def test_an_action_that_is_rare_in_one_state_only_is_found():
    rare = pl.DataFrame(bandit([0.9995, 0.0005], [0.991, 0.009])).with_columns(obs=0)
    common = rare.with_columns(pl.col("episode") + 1000, obs=1, action=pl.col("episode") % 2)
    common = common.with_columns(pl.lit(0.5).alias(name) for name in rare.columns if "prob" in name)
    assert evaluate(pl.concat([rare, common]), 1).unseen_share == pytest.approx(0.0045)


def test_actions_that_are_missing_only_by_chance_void_nothing():
    """Most of 500 states are logged twice, with three actions, under a uniform behaviour."""
    rng = np.random.default_rng(0)
    obs, action = rng.integers(500, size=1000), rng.integers(3, size=1000)
    log = {"obs": obs, "action": action, "reward": 1.0 * (action == obs % 3)}
    log |= {"behavior_prob": np.full(1000, 1 / 3), "target_prob": np.eye(3)[obs % 3]}
    result = evaluate(log, 1, one_step_episodes=True)
    assert result.unseen_share == 0
    assert result.estimates["ordinary"].low < 1 < result.estimates["ordinary"].high


def test_intervals_from_few_episodes_still_cover():
    rng, ones, covered = np.random.default_rng(0), np.ones(4), 0
    for _ in range(100):
        log = {"reward": rng.normal(size=4), "behavior_prob": ones, "target_prob": ones}
        estimate = evaluate(log, 1, one_step_episodes=True).estimates["weighted"]
        covered += estimate.low < 0 < estimate.high
    assert covered >= 90


def test_numbered_states_get_a_table():
    taxi = gym.make("Taxi-v4").unwrapped
    outcomes = np.array([[taxi.P[s][a][0] for a in range(6)] for s in range(500)])
    after, reward, over = outcomes[..., 1].astype(int), outcomes[..., 2], outcomes[..., 3] == 1
    q = np.zeros((500, 6))
    for _ in range(50):
        q = reward + 0.95 * ~over * q.max(1)[after]
    target = np.eye(6)[q.argmax(1)]
    rng, steps = np.random.default_rng(0), []
    episode, s = np.arange(3000), rng.choice(500, 3000, p=taxi.initial_state_distrib)
    exact = q.max(1)[s].mean()
    while len(s):
        a = np.where(rng.random(len(s)) < 0.3, rng.integers(6, size=len(s)), q.argmax(1)[s])
        steps.append((episode, s, a, reward[s, a], over[s, a], 0.05 + 0.7 * target[s, a]))
        episode, s = episode[~over[s, a]], after[s, a][~over[s, a]]
    names = ("episode", "obs", "action", "reward", "terminated", "behavior_prob")
    log = dict(zip(names, map(np.concatenate, zip(*steps, strict=True)), strict=True))
    fitted = evaluate(log | {"target_prob": target[log["obs"]]}, 0.95).estimates["fitted"]
    assert fitted.value == pytest.approx(exact)
    assert fitted.low < q.max(1) @ taxi.initial_state_distrib < fitted.high


@pytest.mark.parametrize("states", [[0.1, 0.2, 0.3], ["low", "mid", "high"]])
def test_states_get_a_table_though_they_are_not_numbered(states):
    log = simulate(300, 0)
    renamed = log | {"obs": np.array(states)[log["obs"]]}
    fitted = [evaluate(each, 0.9).estimates["fitted"] for each in (log, renamed)]
    assert fitted[1].value == pytest.approx(fitted[0].value)


def one_action(lengths, **columns):
    step = np.concatenate([np.arange(n) for n in lengths])
    ones = np.ones(len(step))
    log = {"episode": np.cumsum(step == 0), "obs": 0 * step, "action": 0 * step, "reward": ones}
    log |= {"behavior_prob": ones, "target_prob_0": ones, "target_prob_1": 0 * ones}
    return log | {name: make(step) for name, make in columns.items()}


def test_a_time_limit_does_not_make_termination_look_likelier():
    """Each step pays 1 and terminates half the time, so the value is 2. The limit is two steps."""
    log = one_action([1] * 20 + [2] * 20)
    log["terminated"] = np.array([1] * 20 + [0, 1] * 10 + [0, 0] * 10)
    for more in ({}, {"next_obs": log["obs"]}):
        assert evaluate(log | more, 1).estimates["fitted"].value == pytest.approx(2)


def test_the_fit_goes_on_from_the_observation_at_which_an_episode_was_cut():
    """State 0 pays 0 and leads to state 1, which pays 1 for ever. Every episode has one step."""
    obs = np.arange(20) % 2
    log = one_action([1] * 20) | {"obs": obs, "reward": obs, "truncated": 1 + 0 * obs}
    assert evaluate(log, 0.5).estimates["fitted"].value is None
    result = evaluate(log | {"new_obs": 1 + 0 * obs}, 0.5)
    assert result.estimates["fitted"].value == pytest.approx(1.5)


def test_episodes_that_end_by_the_clock_need_no_time_in_the_observation():
    assert evaluate(one_action([3] * 20), 0.5).estimates["fitted"].value == pytest.approx(1.75)


def test_a_loop_that_the_log_never_leaves_has_no_value():
    log = one_action([1] * 10 + [5] * 10)
    log |= {"obs": 1 * (log["episode"] > 10), "terminated": log["episode"] <= 10}
    assert "50% of the target's episodes" in evaluate(log, 1).estimates["fitted"].reason


def test_a_poor_networks_interval_still_holds_the_value():
    fit = Fit(net="mlp", hidden=[2], steps=2, refits=3, folds=2)
    log = simulate(1000, 0)
    fitted = evaluate(log, 0.9, fit=fit).estimates["fitted"]
    assert fitted.value < EXACT - 1
    assert fitted.low < EXACT < fitted.high
    cut = evaluate(log | {"terminated": 0 * log["obs"]}, 0.9, fit=fit).estimates["fitted"]
    assert "bias of the fit" in cut.reason


class Awkward(nn.Module):
    """A layer with two names if `shared`, an integer buffer, batch norm and dropout."""

    def __init__(self, obs_shape, num_outputs, shared):
        super().__init__()
        self.register_buffer("kept", torch.tensor([0]))
        self.trunk = nn.Linear(1, 8)
        self.head = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, num_outputs))
        self.alias = self.trunk if shared else None

    def forward(self, obs):
        return self.head((self.alias or self.trunk)(obs[:, self.kept]).tanh())


def test_a_users_network_is_fitted_as_it_would_be_alone():
    log = simulate(200, 0)

    def fitted(shared):
        fit = Fit(net=lambda **k: Awkward(**k, shared=shared), steps=15, refits=2, folds=2)
        return evaluate(log, 0.9, fit=fit).estimates

    assert fitted(shared=True) == fitted(shared=False)


class Remembering(nn.Module):
    """Worth 1 in evaluation mode, once training has changed its buffer."""

    def __init__(self, obs_shape, num_outputs):
        super().__init__()
        self.unused = nn.Linear(1, num_outputs)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, obs):
        if self.training:
            self.calls += 1
        return 0 * self.unused(obs) + (self.calls > 0) * (not self.training)


def test_values_come_from_the_trained_buffers_in_evaluation_mode():
    fit = Fit(net=Remembering, steps=1, refits=2, folds=2)
    assert evaluate(one_action([1] * 8), 1, fit=fit).estimates["fitted"].value == 1
