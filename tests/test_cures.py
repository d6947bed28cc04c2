"""Soft targets, the ridge, iterated TD and reward centering; and the forecast for networks."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import torchtd
from torchtd import Transition
from torchtd.envs.benchmarks import random_mdp
from torchtd.envs.counterexamples import baird
from torchtd.envs.finite_control import access_control
from torchtd.errors import InputError
from torchtd.exact import Chain, Method
from torchtd.exact.expected_update import expected_update
from torchtd.exact.tangent import TangentTest
from torchtd.losses import IteratedTD
from torchtd.nets import MLP, AuxHead, Heads

CHAIN = Chain(random_mdp(gamma=0.6, states=6, num_features=3))
X, P, R, DB = CHAIN.mdp.features, CHAIN.transitions.toarray(), CHAIN.rewards, CHAIN.stationary
SMALL = "env=random_mdp env.gamma=0.6 env.states=6 env.num_features=3 updates=expected"


def weights(run):
    return run.weights[0]["weight"][0, 0].numpy()


def test_a_soft_target_with_a_ridge_follows_its_path_and_rests_at_the_ridge_solution(train):
    words = f"algo=td {SMALL} optim.lr=0.9 algo.target_rate=0.4 algo.ridge=0.2"
    w, theta = np.zeros((2, 3))
    for _ in range(7):
        step = X.T @ (DB * (R + P @ X @ theta - X @ w)) - 0.2 * w
        w, theta = w + 0.9 * step, theta + 0.4 * (w - theta)
    assert_allclose(weights(run := train(f"{words} steps=7")), w, rtol=1e-10)
    a, b = X.T @ (DB[:, None] * (X - P @ X)), X.T @ (DB * R)
    train(f"{words} steps=150", out=run.path)
    assert_allclose(weights(run), np.linalg.solve(a + 0.2 * np.eye(3), b), rtol=1e-8)
    assert run.final("solution_distance") < 1e-8


def test_the_forecast_knows_which_ridge_tames_baird(train):
    words = "algo=td env=baird optim.lr=0.01 algo.target_rate=0.01 algo.ridge=[0.1,0.23,0.25]"
    settings = train(f"{words} steps=1").summary["settings"]
    assert [s["theory"]["stable"] for s in settings] == [False, False, True]


@pytest.mark.parametrize("algo", ["tdc", "gtd2", "etd", "td algo.centering=true"])
def test_the_ridge_combines_with_other_rules(train, algo):
    run = train(f"algo={algo} {SMALL} optim.lr=0.8 algo.ridge=0.3 steps=9")
    rule = algo if algo in ("tdc", "gtd2") else "semi_gradient"
    method = Method(rule, emphatic=algo == "etd", centered="centering" in algo, ridge=0.3)
    system = expected_update(CHAIN, X, method)
    u = np.zeros(len(system.offset))
    for _ in range(9):
        u += 0.8 * (system.offset - system.matrix @ u)
    assert_allclose(weights(run), u[:3], rtol=1e-9)


def test_the_ridge_shrinks_every_layer_of_a_network(train):
    words = f"algo=td {SMALL} net=mlp net.hidden=[4] net.layer_norm=true steps=1"
    start, plain, ridged = (
        train(f"{words} {x}").weights[0]
        for x in ("optim.lr=0", "optim.lr=0.1", "optim.lr=0.1 algo.ridge=0.5")
    )
    torch.testing.assert_close(ridged, {k: plain[k] - 0.05 * w for k, w in start.items()})


def test_iterated_td_descends_the_sum_of_its_bellman_errors(float64):
    """Six states and a wide hidden layer let h be exact."""
    value = Heads(MLP(3, hidden=[12], activation="tanh"), 12, 1, count=3)
    frozen, aux = Heads(MLP(3, hidden=[12]), 12, 1, count=3), AuxHead(12, 3)
    x, p, r, d = map(torch.tensor, (X, P, R, DB))
    v, hidden = value.each(x)
    before = torch.cat([frozen.each(x)[0][:, :1].detach(), v[:, :-1]], 1)[..., 0]
    errors = r[:, None] + p @ before - v[..., 0]
    expected = torch.autograd.grad(
        0.5 * (d @ errors.square()).sum(),
        [*value.body.trunk.parameters(), *value.heads.parameters()],
    )
    weight, *_ = aux.parameters()
    weight.data = (torch.linalg.pinv(hidden) @ errors).T.detach()

    o = CHAIN.outcomes
    columns = map(torch.tensor, (X[o.state], o.reward, CHAIN.discount, X[o.next_state], CHAIN.rho))
    batch = Transition(*columns, weight=torch.tensor(len(o.state) * DB[o.state] * CHAIN.prob))
    IteratedTD(value, aux, beta=0, target_network=frozen)(batch).backward()
    found = [w.grad for w in (*value.body.trunk.parameters(), *value.heads.parameters())]
    torch.testing.assert_close(found, [*expected])
    assert weight.grad.abs().max() < 1e-9


def test_iterated_td_shifts_its_heads_and_so_reaches_the_true_values(train):
    words = (
        f"algo=iterated_td {SMALL} features=tabular algo.heads=3 optim.lr=1 algo.aux_lr_ratio=0.3"
    )
    unshifted, shifted = (
        train(f"{words} steps=4 algo.target_every={n}").weights[0]["heads.weight"][0]
        for n in (5, 4)
    )
    torch.testing.assert_close(shifted, unshifted[[1, 2, 2]])
    assert train(f"{words} steps=200 algo.target_every=4").final("rmsve") < 1e-3


def test_centered_values_are_judged_and_loaded_with_the_average_added_back(train):
    run = train(f"algo=td {SMALL} features=tabular algo.centering=true optim.lr=1 steps=300")
    offset = run.final("average_reward").item() / (1 - 0.6)
    assert abs(offset) > 0.05
    assert_allclose(weights(run), CHAIN.values - offset, atol=1e-4)
    assert run.final("rmsve") < 1e-4
    assert torchtd.load(run.path).values([2]).item() == pytest.approx(CHAIN.values[2], abs=1e-4)


def test_averaging_covers_the_centered_part_of_the_values_too(train):
    words = f"algo=td {SMALL} algo.centering=true optim.lr=1"
    each = [torchtd.load(train(f"{words} steps={n}").path).values([2]) for n in (1, 2, 3)]
    mean = torchtd.load(train(f"{words} steps=3 algo.average=true").path).values([2])
    assert mean.item() == pytest.approx(sum(each).item() / 3)


def test_centering_is_right_where_a_gymnasium_episode_terminates(train):
    words = "algo=td env=gym env.id=environments:TwoSteps-v0 +env.kwargs.terminated=true"
    run = train(f"{words} env.gamma=0.5 algo.centering=true optim.lr=0.2 steps=150")
    assert run.final("average_reward") > 0.2
    assert run.final("start_value") == pytest.approx(1.5, abs=1e-3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo=td env=cartpole algo.centering=true", "continuing tasks"),
        ("algo=td algo.target_rate=0.1 algo.target_every=5", "not both"),
        ("algo=td algo.heads=3", "only algo.rule=iterated"),
        ("algo=iterated_td algo.heads=1", "several heads"),
        ("algo=learned_etd algo.lam=0.5", "no form with eligibility traces"),
    ],
)
def test_a_cure_that_does_not_apply_is_refused(train, words, message):
    with pytest.raises(InputError, match=message):
        train(words)


def shifted_access_control(gamma=0.99, shift=0.0):
    mdp = access_control(gamma)
    return replace(mdp, outcomes=mdp.outcomes._replace(reward=mdp.outcomes.reward + shift))


@pytest.mark.long
def test_centering_makes_control_indifferent_to_a_shift_of_the_rewards(train):
    words = "algo=q_learning env=custom env._target_=test_cures.shifted_access_control num_seeds=50"
    words += " steps=80000 optim.lr=0.05 algo.reward_lr_ratio=0.25 metrics=[reward_rate]"

    def spread(more):
        rates = [
            np.nanmean(train(f"{words} {more} +env.shift={shift}").metrics["reward_rate"]) - shift
            for shift in (-8, 0, 8)
        ]
        return np.ptp(rates)

    assert spread("algo.centering=true") < 0.05 < 0.2 < spread("")


@pytest.mark.parametrize(
    "method",
    [
        Method(),
        Method(lam=0.5, emphatic=True),
        Method("tdrc", beta=1, aux_lr_ratio=0.1),
        Method("residual"),
        Method(ridge=0.1, target_lr_ratio=2, centered=True),
    ],
)
@given(st.integers(0, 2**31), st.sampled_from([2, 7, 12]))
def test_on_any_features_the_tangent_test_is_the_linear_one(method, seed, width):
    chain = Chain(baird())
    x = np.random.default_rng(seed).normal(size=(7, width))
    independent = x @ np.linalg.svd(x, full_matrices=False).Vh.T
    expected = expected_update(chain, independent, method).eigenvalues.real.min()
    assert TangentTest(chain, method).least_eigenvalue(x[None]) == pytest.approx(expected, abs=1e-7)


def test_a_linear_network_of_ones_own_gets_the_linear_forecast(train):
    words = "algo=td env=baird steps=2 net=mlp net.hidden=[]"
    with_bias = np.column_stack([baird().features, np.ones(7)])
    expected = expected_update(Chain(baird()), with_bias, Method()).eigenvalues[0].real
    assert_allclose(train(words).metrics["least_eigenvalue"], expected, rtol=1e-5)


def test_the_metric_is_the_test_on_the_networks_present_gradients(train, caplog):
    run = train("algo=td env=baird net=mlp net.hidden=[5] steps=30 num_seeds=6 dtype=float64")
    network, chain = copy.deepcopy(torchtd.load(run.path, seed=4).network), Chain(baird())
    rows = [
        torch.autograd.grad(network(x[None]).sum(), [*network.parameters()])
        for x in torch.tensor(chain.mdp.features)
    ]
    phi = np.array([torch.cat([g.flatten() for g in row]) for row in rows])
    expected = expected_update(chain, phi, Method()).eigenvalues[0].real
    assert run.final("least_eigenvalue")[0, 4] == pytest.approx(expected)
    failing = (run.metrics["least_eigenvalue"][..., 0] < 0).sum()
    assert f"fails for {failing} of 6 seeds" in caplog.text
    assert run.summary["settings"][0]["theory"]["stable"] is None
