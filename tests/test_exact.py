"""The problems' known answers, and the analysis against dense textbook formulas."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from torchtd.envs import benchmarks as b
from torchtd.envs import counterexamples as c
from torchtd.envs.finite_control import access_control, cliff_walking
from torchtd.errors import InputError
from torchtd.exact import MDP, Analysis, Chain, Outcomes, gain, markov, optimal_action_values
from torchtd.exact.objectives import Objectives


def test_baird():
    a = Analysis(c.baird())
    start = [a.objective(name, a.mdp.initial_weights) ** 0.5 for name in ("ve", "pbe")]
    assert_allclose(start, [5.31843, 8.22141], atol=5e-6)
    assert_allclose(a.expected_update().eigenvalues[:2], [-0.23925, -0.02218], atol=5e-6)
    assert a.key_eigenvalues()[0] < 0 < a.key_eigenvalues(emphatic=True)[0]


@pytest.mark.parametrize("gamma", [0.4, 0.9])
def test_w_to_2w(train, gamma):
    w = train(f"algo=td env=w_to_2w env.gamma={gamma} optim.lr=0.1 steps=5").metrics["w1"]
    assert_allclose(w[0, 0], 10 * (1 + 0.1 * (2 * gamma - 1)) ** np.arange(6), rtol=1e-6)
    assert Analysis(c.w_to_2w(gamma)).expected_update().stable == (gamma < 0.5)


def test_least_squares_dp_on_tsitsiklis_van_roy():
    a = Analysis(c.tsitsiklis_van_roy(gamma=0.9, end_prob=0.1))
    x = a.mdp.features[:, 0]
    assert_allclose(a.projection @ (a.transitions @ x), 0.9 * (6 - 4 * 0.1) / 5 * x)


def test_a_split_and_a_presplit():
    split, presplit = Analysis(c.a_split()), Analysis(c.a_presplit())
    for right in (split.values, split.minimizer("be"), presplit.td_fixed_point()):
        assert_allclose(right, [0.5, 1, 0], atol=1e-12)
    for wrong in (split.minimizer("tde"), presplit.minimizer("tde"), presplit.minimizer("be")):
        assert_allclose(wrong, [0.5, 0.75, 0.25])


def test_the_value_error_is_not_learnable_but_the_return_error_is():
    pair = [Analysis(c.ve_pair(second=second)) for second in (False, True)]
    assert_allclose([a.objective("ve", [1]) for a in pair], [0, 1], atol=1e-12)
    assert_allclose([a.objective("re", [[1], [3]]) for a in pair], [[1, 5]] * 2)


def test_the_bellman_error_is_not_learnable():
    first, second = (Analysis(c.be_pair(1 - 1e-7, second)) for second in (False, True))
    assert_allclose([a.objective("be", [0, 0]) for a in (first, second)], [0, 2 / 3], atol=1e-12)
    assert_allclose(first.minimizer("be"), 0, atol=1e-9)
    assert np.subtract(*second.minimizer("be")) == pytest.approx(-0.5, abs=1e-6)
    for learnable in ("pbe", "tde"):
        assert_allclose(*(a.objective(learnable, [1, -2]) for a in (first, second)))


def test_the_walks():
    walk, long = Analysis(b.random_walk()), Analysis(b.random_walk_1000())
    assert_allclose(walk.stationary, np.array([1, 2, 3, 2, 1]) / 9)
    assert_allclose(walk.values, [-0.26917, 0.21805, 0.54286, 0.75940, 0.90376], atol=5e-6)
    assert_allclose(b.inverted_features(5), (1 - np.eye(5)) / 2)
    on = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 1, 1], [0, 0, 1]])
    assert_allclose(b.dependent_features(5), on / np.linalg.norm(on, axis=1, keepdims=True))
    assert long.values[0] == pytest.approx(-0.92196, abs=5e-6)
    assert long.objective("ve", long.minimizer("ve")) ** 0.5 == pytest.approx(0.05438, abs=5e-6)


def test_boyan_and_collision():
    assert_allclose(Analysis(b.boyan()).td_fixed_point(), [-24, -16, -8, 0], atol=1e-10)
    assert_allclose(Analysis(b.boyan_tdrc()).values[-2:], [-5, -2])
    collision = Analysis(b.collision())
    assert_allclose(collision.values, 0.9 ** np.arange(7, -1, -1))
    assert_allclose(collision.stationary, np.array([2, 4, 6, 8, 8, 4, 2, 1]) / 35)
    assert (b.collision_features(1).sum(1) == 3).all()
    assert (b.collision_features(1) != b.collision_features(2)).any()


def test_control_answers():
    mdp = access_control()
    best = np.eye(2)[optimal_action_values(mdp).argmax(1)]
    assert_allclose(gain(mdp, np.stack([best, 0.9 * best + 0.05])), [2.74764, 2.64689], atol=5e-6)
    assert optimal_action_values(cliff_walking())[36].max() == -13


def dense(seed, states=6):
    rng = np.random.default_rng(seed)
    p, r = rng.dirichlet(np.ones(states), (states, 2)), rng.normal(size=(states, 2, states))
    behavior, target = rng.dirichlet([3, 3], (2, states))
    x = rng.normal(size=(states, 3))
    mdp = MDP.from_arrays(p, r, gamma=0.8, behavior=behavior, target=target, features=x)
    return mdp, p, r, rng.normal(size=3)


@given(st.integers(0, 2**31), st.floats(0, 1))
def test_against_dense_formulas(seed, lam):
    mdp, p, r, w = dense(seed)
    a, x, eye, inv = Analysis(mdp), mdp.features, np.eye(6), np.linalg.inv
    joint = mdp.target[..., None] * p
    p_pi, r_pi = joint.sum(1), (joint * r).sum((1, 2))
    d = np.linalg.matrix_power((mdp.behavior[..., None] * p).sum(1), 500)[0]
    v, values = inv(eye - 0.8 * p_pi) @ r_pi, x @ w
    projection = x @ inv(x.T * d @ x) @ x.T * d
    error = r_pi + 0.8 * p_pi @ values - values
    second = inv(eye - 0.64 * p_pi) @ (joint * (r**2 + 1.6 * r * v)).sum((1, 2))
    objectives = {
        "ve": d @ (values - v) ** 2,
        "be": d @ error**2,
        "pbe": d @ (projection @ error) ** 2,
        "tde": d @ (joint * (r + 0.8 * values - values[:, None, None]) ** 2).sum((1, 2)),
        "re": d @ (second - 2 * v * values + values**2),
    }
    assert_allclose(a.projection, projection, atol=1e-9)
    of_values = Objectives(a).of_values(values[None])
    of_values["pbe"] = Objectives(a).projected(values[None], x[None], np.arange(6))
    for name, expected in objectives.items():
        assert_allclose([a.objective(name, w), *of_values.get(name, [])], expected, rtol=1e-8)
        nearby = a.minimizer(name) + 1e-3 * np.vstack([np.eye(3), -np.eye(3)])
        assert (a.objective(name, nearby) > a.objective(name, a.minimizer(name))).all()

    p_lam = eye - inv(eye - 0.8 * lam * p_pi) @ (eye - 0.8 * p_pi)
    m = inv(eye - p_lam.T) @ d
    assert_allclose(a.emphatic(lam), m)
    assert_allclose(a.key_matrix(lam), d[:, None] * (eye - p_lam), atol=1e-12)
    for weighting, found in ((d, a.td_fixed_point(lam)), (m, a.etd_fixed_point(lam))):
        key = x.T * weighting @ (eye - p_lam)
        assert_allclose(key @ x @ found, key @ v, atol=1e-9)


def test_differential_values_solve_the_poisson_equation():
    a = Chain(replace(dense(0)[0], gamma=1.0))
    assert a.average_reward == pytest.approx(gain(a.mdp, a.mdp.target), abs=1e-6)
    assert_allclose(a.rewards + a.transitions @ a.values, a.values, atol=1e-12)


def test_weighting_of_a_chain_with_two_traps():
    rows = [
        (0, 0, 0.25, 1, 0),
        (0, 0, 0.75, 2, 0),
        (1, 0, 1, 1, 0),
        (2, 0, 1, 3, 0),
        (3, 0, 1, 2, 0),
    ]
    mdp = MDP.create(Outcomes.of(rows), gamma=0.5, start=[1, 0, 0, 0])
    assert_allclose(Chain(mdp).stationary, [0, 0.25, 0.375, 0.375])


@pytest.mark.parametrize("branching", [1, 4])
def test_large_chains_solve_as_small_ones_do(monkeypatch, branching):
    """With one successor the chain is a ring, on which iteration gives up."""
    mdp = b.random_mdp(gamma=0.999, states=400, branching=branching)
    direct = Chain(mdp).values, Chain(mdp).stationary
    monkeypatch.setattr(markov, "_DENSE_UP_TO", 0)
    assert_allclose([Chain(mdp).values, Chain(mdp).stationary], direct, rtol=1e-8)


def test_terminal_states_in_arrays():
    p = np.zeros((3, 1, 3))
    p[0, 0, 1] = p[1, 0, 2] = 1
    for terminal in ([2], [False, False, True]):
        mdp = MDP.from_arrays(p, [[1], [2], [99]], terminal=terminal, gamma=1)
        assert_allclose(Chain(mdp).values, [3, 2, 0])
    p[2, 0, 2] = 1
    absorbed = Chain(MDP.from_arrays(p, [[1], [2], [0]], gamma=1, start=[1, 0, 0]))
    assert_allclose([absorbed.values, absorbed.stationary], [[3, 2, 0], [0.5, 0.5, 0]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[1, 0]] * 2, [[0.5, 1], [1, 0]]]}, "state 1, action 0 sum to 1.5"),
        ({"transitions": [[[1, 0]] * 2, [[-1, 2], [1, 0]]]}, "state 1, action 0 has a probability"),
        ({"transitions": [[[1, 0]] * 2, [[0, 0]] * 2]}, "state 1 has no transitions"),
        ({"behavior": [[0.5, 0.5], [1, 0]], "target": [0, 1]}, "in state 1 the target policy"),
        ({"behavior": [[0.5, 0.5], [0.7, 0.7]]}, "behaviour policy in state 1"),
        ({"features": [[1], [np.nan]]}, "features is not finite"),
        ({"features": [[1], [1, 2]]}, "rows of equal length"),
        ({"rewards": [1, 2]}, "rewards must have shape"),
        ({"start": [0.5, 0.6]}, "start must be probabilities"),
        ({"gamma": 1.1}, "gamma"),
        ({"terminal": [0, 0]}, "terminal"),
        ({"terminal": [5]}, "terminal"),
    ],
)
def test_bad_arrays_are_named(change, message):
    parts = {"transitions": np.full((2, 2, 2), 0.5), "rewards": np.zeros((2, 2)), "gamma": 0.9}
    with pytest.raises(InputError, match=message):
        MDP.from_arrays(**parts | change)


def test_a_value_that_does_not_exist_names_its_state():
    mdp = MDP.create(Outcomes.of([(0, 0, 1, None, 0), (1, 0, 1, 1, 1)]), gamma=1)
    with pytest.raises(InputError, match="from state 1 the target policy never terminates"):
        _ = Chain(mdp).values
