"""The estimators, on logs and online, against their definitions and exact values."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from logs import EXACT, TARGET, simulate
from numpy.testing import assert_allclose

from torchtd import Transition
from torchtd.agents.monte_carlo import ImportanceSampler
from torchtd.envs.monte_carlo import blackjack, infinite_variance
from torchtd.errors import InputError
from torchtd.exact import Chain
from torchtd.offline import Fit, evaluate
from torchtd.offline.estimators import Sampling
from torchtd.offline.evaluation import SAMPLING
from torchtd.offline.log import Log

seeds = st.integers(0, 2**31)


def random_episodes(rng, count=6):
    """Each is (ratios, rewards); the first has weight, others may not."""
    lengths = rng.integers(1, 6, count)
    ratios = [
        rng.uniform(0.3, 2, n) * (rng.random(n) > 0.1 * bool(i)) for i, n in enumerate(lengths)
    ]
    return [(rho, rng.normal(size=len(rho))) for rho in ratios]


def by_definition(episodes, gamma, counts=None):
    """The four estimators on padded arrays."""
    rho, r = np.ones((len(episodes), 9)), np.zeros((len(episodes), 9))
    for i, (ratios, rewards) in enumerate(episodes):
        rho[i, : len(ratios)], r[i, : len(ratios)] = ratios, rewards
    counts = np.ones(len(r)) if counts is None else counts
    w, r = counts[:, None] * rho.cumprod(1), r * gamma ** np.arange(9)
    whole, each = w[:, -1] @ r.sum(1), (w * r).sum(0)
    totals = np.where(w.sum(0) > 0, w.sum(0), 1)
    return np.array(
        [whole / counts.sum(), whole / totals[-1], each.sum() / counts.sum(), (each / totals).sum()]
    )


def as_columns(episodes):
    ratios, rewards = map(np.concatenate, zip(*episodes, strict=True))
    episode = np.repeat(range(len(episodes)), [len(rho) for rho, _ in episodes])
    return {
        "episode": episode,
        "reward": rewards,
        "behavior_prob": 0 * ratios + 0.25,
        "target_prob": ratios / 4,
    }


def values(result):
    return [result.estimates[name].value for name in SAMPLING]


@given(seeds, st.sampled_from([0, 0.7, 1]))
def test_estimates_and_influences_are_the_definitions(seed, gamma):
    episodes = random_episodes(np.random.default_rng(seed))
    expected, result = by_definition(episodes, gamma), evaluate(as_columns(episodes), gamma)
    assert_allclose(values(result), expected, atol=1e-12)
    w = np.array([rho.prod() for rho, _ in episodes])
    assert result.effective_sample_size == pytest.approx(w.sum() ** 2 / (w @ w))
    assert result.largest_weight_share == pytest.approx(w.max() / w.sum())

    lengths, columns = np.array([len(r) for _, r in episodes]), as_columns(episodes)
    with np.errstate(divide="ignore"):
        log = Log(lengths, lengths > 0, columns["reward"], np.log(4 * columns["target_prob"]))
    slopes = [
        (by_definition(episodes, gamma, 1 + 1e-7 * one) - expected) / 1e-7 for one in np.eye(6)
    ]
    influences = [getattr(Sampling(log, gamma), name)().influence for name in SAMPLING]
    assert_allclose(np.transpose(influences), slopes, atol=1e-5)


@pytest.mark.parametrize("first_visit", [True, False])
@given(seeds)
def test_the_online_estimators_are_the_definitions_on_each_states_returns(first_visit, seed):
    rng = np.random.default_rng(seed)
    episodes, steps, tails = random_episodes(rng, 3), [], {0: [], 1: []}
    for ratios, rewards in episodes:
        states = rng.integers(2, size=len(ratios)).tolist()
        for t, s in enumerate(states):
            last = t == len(states) - 1
            x, numbers = np.eye(2)[s], (rewards[t], 0.7 * (not last))
            fields = (torch.tensor(np.array([f])) for f in (x, *numbers, x, ratios[t]))
            steps.append((Transition(*fields), torch.tensor(last)))
            if not first_visit or s not in states[:t]:
                tails[s].append((ratios[t:], rewards[t:]))
    found = []
    for parts in (1, 7):
        for weighted in (False, True):
            learner = ImportanceSampler(weighted, first_visit, parts)
            state = learner.start({}, steps[0][0])
            for step in steps:
                state = learner.update(state, *step, None)
            found.append(learner.estimate(state.get)["value.weight"][0].numpy())
    for s, own in tails.items():
        assert_allclose(np.array(found)[:, s], by_definition(own, 0.7) if own else 0, atol=1e-12)


def test_blackjacks_value_comes_from_its_model():
    assert Chain(blackjack()).values[0] == pytest.approx(-0.277204, abs=5e-7)


def test_weighted_sampling_is_exact_after_one_all_left_episode(train):
    assert Chain(infinite_variance()).values == pytest.approx([1])
    words = "env=infinite_variance episodes=30 num_seeds=12"
    weighted = train(f"algo=mc_weighted {words}").metrics["w1"]
    assert set(weighted.round(6).ravel()) == {0, 1}
    ordinary = train(f"algo=mc_ordinary {words}").metrics["w1"]
    assert ((ordinary > 0) == (weighted > 0)).all()
    assert ordinary.max() > 1


def test_no_weight_is_no_support():
    log = {"episode": [0, 1], "reward": [1, 3], "behavior_prob": [0.5, 0.5]}
    one = evaluate(log | {"target_prob": [1, 0]}, 1).estimates["weighted"]
    assert (one.value, one.low) == (1, None)
    for estimate in evaluate(log | {"target_prob": [0, 0]}, 1).estimates.values():
        assert estimate.value is None
        assert "no support" in estimate.reason


def test_long_episodes_neither_overflow_nor_give_a_silent_zero():
    for ratio, reason in ((2.0, "floating point"), (0.5, "near 0")):
        episodes = [(np.full(5000, ratio), np.full(5000, r)) for r in (1.0, 3.0)]
        result = evaluate(as_columns(episodes), 1)
        assert_allclose(values(result)[1::2], 10_000)
        assert reason in result.estimates["ordinary"].reason
        assert result.estimates["per_decision"].value is None


def test_one_episode_with_all_the_weight_supports_nothing():
    episodes = [(np.full(9, 0.9), np.ones(9))] * 999 + [(np.full(9, 4.0), np.ones(9))]
    assert "handful" in evaluate(as_columns(episodes), 1).estimates["weighted"].reason


def test_a_very_long_episode_costs_no_padding():
    """Padded, these would be 3 × 10¹⁰ numbers."""
    episode = np.maximum(np.arange(400_000) - 299_999, 0)
    ones = np.ones(len(episode))
    result = evaluate(
        {"episode": episode, "reward": ones, "behavior_prob": ones, "target_prob": ones}, 1
    )
    assert_allclose(values(result), 400_000 / 100_001)


def test_every_estimator_converges_and_the_model_narrows_the_interval():
    estimates = evaluate(simulate(40_000, 0), 0.9).estimates
    assert len(estimates) == 6
    for estimate in estimates.values():
        assert abs(estimate.value - EXACT) < estimate.high - estimate.low < 0.12
    width = {name: e.high - e.low for name, e in estimates.items()}
    assert width["doubly_robust"] < width["per_decision"] < width["ordinary"]


@pytest.mark.parametrize(
    ("loss", "net"), [("td", "mlp"), ("tdrc", "tabular"), ("tdc", "linear"), ("lstd", "linear")]
)
def test_fitting_with_other_losses_and_networks(loss, net):
    log = {name: x for name, x in simulate(3000, 1).items() if not name.startswith("target")}
    log["obs"] = np.eye(3)[log["obs"]]
    fit = Fit(loss, net, hidden=[16], steps=500, refits=4, folds=2)
    result = evaluate(log, 0.9, target=lambda obs: obs.numpy() @ TARGET, fit=fit)
    for name in ("fitted", "doubly_robust"):
        assert result.estimates[name].value == pytest.approx(EXACT, abs=0.12)


def test_doubly_robust_values_are_fitted_without_their_own_episode():
    """Each episode has a state of its own, so held-out values are 0 and nothing is corrected."""
    rewards = np.arange(8.0)
    log = {"episode": rewards, "obs": rewards, "action": 0 * rewards, "reward": rewards}
    result = evaluate(
        log | {"behavior_prob": 0 * rewards + 0.5}, 1, target=lambda x: [[1, 0]] * len(x)
    )
    assert result.estimates["doubly_robust"].value == pytest.approx(2 * 3.5)
    assert result.estimates["fitted"].value == pytest.approx(3.5)


def test_the_fit_looks_past_a_truncation_and_not_past_its_data():
    ones = np.ones(12)
    log = {"episode": np.arange(12) // 3, "obs": ones, "action": 0 * ones, "reward": ones}
    log |= {"behavior_prob": ones, "truncated": np.arange(12) % 3 == 2}
    result = evaluate(log, 0.5, target=lambda x: [[1, 0]] * len(x))
    assert_allclose([result.estimates[k].value for k in ("fitted", "doubly_robust")], [2, 1.75])
    assert "4 episodes were cut short" in " ".join(result.notes)
    assert "estimates disagree" in result.notes[-1]
    unseen = evaluate(log, 0.5, target=lambda x: [[0.5, 0.5]] * len(x))
    assert "never logged" in unseen.estimates["fitted"].reason
    assert "should average 1" in " ".join(unseen.notes)


def test_a_rarely_logged_state_on_the_targets_path_withholds_the_fit():
    """A long lock, which a wrong action ends. The log never gets past the sixth."""
    lengths = np.repeat(np.arange(1, 7), 2 ** np.arange(7, 1, -1))
    step = np.concatenate([np.arange(n) for n in lengths])
    wrong = step == np.repeat(lengths, lengths) - 1
    log = {"episode": np.cumsum(step == 0), "obs": step, "action": 1 * wrong, "reward": 0 * step}
    result = evaluate(
        log | {"behavior_prob": 0 * step + 0.5}, 1, target=lambda x: [[1, 0]] * len(x)
    )
    assert "100% of the target's episodes" in result.estimates["fitted"].reason


def test_rounded_probabilities_are_no_discount():
    step, third = np.tile(np.arange(50), 60), np.full(3000, 0.33)
    log = {"episode": np.cumsum(step == 0), "obs": step, "reward": third / third}
    log |= {"action": np.random.default_rng(0).integers(3, size=3000), "behavior_prob": third}
    result = evaluate(log | {f"target_prob_{a}": third for a in range(3)}, 1)
    assert_allclose([estimate.value for estimate in result.estimates.values()], 50)


def test_columns_that_could_be_misread():
    log = simulate(50, 0)
    clean = evaluate(log, 0.9)
    stamps = np.zeros(len(log["obs"]), "datetime64[s]")
    assert evaluate(log | {"obs2": log["action"], "when": stamps}, 0.9) == clean
    with pytest.raises(InputError, match="that of the row's action"):
        evaluate(log | {"target_prob": log["behavior_prob"]}, 0.9)
    assert "come back" in evaluate({k: x for k, x in log.items() if k != "step"}, 0.9).notes[0]
    log["target_prob_2"] = log.pop("target_prob_0")
    with pytest.raises(InputError, match="numbered 0, 1, 2"):
        evaluate(log, 0.9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1.5}, "gamma"),
        ({"target": "column"}, "function or an agent"),
        ({"target": lambda obs: obs[:, 0]}, "must give"),
        ({"target": lambda obs: np.ones((len(obs), 2))}, "In row 0, the target policy"),
        ({"target": lambda obs: np.ones((len(obs), 1))}, "below the policy's 1 actions"),
        ({"target": lambda obs: obs.missing}, "AttributeError"),
        ({"fit": Fit("lstd", "mlp")}, "needs fit.net"),
        ({"columns": {"rewards": "r"}}, "Did you mean 'reward'"),
        ({"columns": {"step": "t"}}, "no column 't'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(simulate(20, 0), **{"gamma": 0.9} | options)
