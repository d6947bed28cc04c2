"""The residual, emphatic and exact nonlinear rules, on steps drawn from a replay buffer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from linear_updates import D, as_batch, linear, stream, update_of
from numpy.testing import assert_allclose

from torchtd import Transition
from torchtd.agents.descending import Differentiate
from torchtd.envs.benchmarks import collision, random_mdp
from torchtd.exact import Analysis, Chain
from torchtd.losses import GTD2, TDC, Emphasis, Greedy, LearnedEmphasis
from torchtd.nets import MLP, Tangent

seeds = st.integers(0, 2**31)


@pytest.fixture
def batches(train, monkeypatch):
    """What a run's rule is given at each step."""

    def record(words):
        seen, usual = [], Differentiate.__call__

        def spy(self, update):
            seen.append(update.batch)
            usual(self, update)

        with monkeypatch.context() as patch:
            patch.setattr(Differentiate, "__call__", spy)
            train(f"{words} engine=eager dtype=float64 metrics=[weight_norm] steps=60")
        return seen[-60:]

    return record


def by_state(seen, *fields):
    """Each step that counts, from its observation to the given fields."""
    return {
        tuple(b.obs[i].tolist()): [field(b)[i].tolist() for field in fields]
        for b in seen
        for i in range(len(b.obs))
        if b.weight is None or b.weight[i]
    }


PUDDLE = "env=puddle_world env.time_limit=7 net=mlp net.hidden=[2] features=own optim.lr=0"


@pytest.mark.parametrize("algo", ["rg", "rg algo.target=greedy"])
def test_replay_keeps_each_steps_own_second_successor(batches, algo):
    words = f"algo={algo} {PUDDLE} eval.episodes=0"
    fields = (lambda b: b.next_obs, lambda b: b.second.next_obs, lambda b: b.second.reward)
    in_order = by_state(batches(words), *fields)
    replayed = by_state(batches(f"{words} algo.replay=20 algo.batch_size=4"), *fields)
    assert len(replayed) > 30
    assert all(in_order[state] == step for state, step in replayed.items())
    gaps = np.array([np.subtract(first, second) for first, second, _ in in_order.values()])
    # Both moves are noisy. For state values the second also has an action of its own.
    assert abs(gaps).max(1).min() > 0
    assert (abs(gaps).max() > 0.09) == (algo == "rg")


def truncated_follow_on(steps, t, n):
    total, factor = steps[t].interest, 1.0
    for k in range(t, max(t - n, 0), -1):
        factor *= 0 if steps[k].first else steps[k - 1].rho * steps[k - 1].discount
        total += factor * steps[k - 1].interest
    return total


@given(seeds, st.integers(1, 5))
def test_truncated_emphasis_sums_the_last_steps_alone(seed, n):
    steps, emphasis = stream(np.random.default_rng(seed)), Emphasis(steps=n)
    carried = emphasis.initial_state(as_batch(steps[:1]))
    for t, step in enumerate(steps):
        m, carried = emphasis.advance(carried, as_batch([step]))
        window = as_batch(steps[max(t - n, 0) : t + 1]).map(lambda x: x[None])
        expected = truncated_follow_on(steps, t, n)
        assert [m.item(), emphasis.of_window(window).item()] == pytest.approx([expected] * 2)


@pytest.mark.parametrize("words", ["env.policy=[0.9,0.1]", "algo.target=greedy eval.episodes=0"])
@pytest.mark.parametrize("steps", [0, 3])
def test_a_replayed_step_has_the_emphasis_that_it_had_in_order(batches, words, steps):
    words += f" algo=etd algo.emphasis_steps={steps} env=cartpole env.time_limit=12 net=mlp"
    words += " net.hidden=[2] optim.lr=0 algo.epsilon=0.5"
    in_order = by_state(batches(words), lambda b: b.weight)
    seen = batches(f"{words} algo.replay=100 algo.batch_size=1")
    replayed = by_state(seen, lambda b: b.weight)
    assert len({round(x, 6) for (x,) in replayed.values()}) > 3
    for state, emphasis in replayed.items():
        assert emphasis == pytest.approx(in_order[state])


def test_truncated_emphasis_rests_where_its_exact_weighting_says(train):
    chain = Chain(mdp := random_mdp(states=6, num_features=2))
    p, x = chain.transitions.toarray(), mdp.features
    m = sum(np.linalg.matrix_power(p.T, k) @ chain.stationary for k in range(3))
    rest = np.linalg.solve(x.T @ (m[:, None] * (x - p @ x)), x.T @ (m * chain.rewards))
    words = "algo=truncated_etd algo.emphasis_steps=2 env=random_mdp env.states=6 updates=expected"
    run = train(f"{words} env.num_features=2 optim.lr=0.7 steps=100")
    assert_allclose(run.weights[0]["weight"][0, 0], rest, rtol=1e-6)
    assert run.final("solution_distance") < 1e-6


@given(seeds)
def test_learned_emphasis_makes_its_update(seed):
    rng = np.random.default_rng(seed)
    steps, (w, h) = stream(rng), rng.normal(size=(2, D))
    value, aux = linear(w), linear(h)
    LearnedEmphasis(value, aux)(as_batch(steps)).backward()
    dw, dh = np.zeros((2, D))
    for s in steps:
        delta = s.reward + s.discount * w @ s.x2 - w @ s.x
        dw += s.rho * (s.interest + max(h @ s.x, 0)) * delta * s.x
        dh += (s.discount > 0) * (s.discount * s.rho * (s.interest + h @ s.x) - h @ s.x2) * s.x2
        dh -= s.first * (h @ s.x) * s.x
    assert_allclose(update_of(value), dw / len(steps), atol=1e-10)
    assert_allclose(update_of(aux), dh / len(steps), atol=1e-10)


@pytest.mark.parametrize(
    "mdp", [collision(), replace(random_mdp(states=5), interest=np.arange(5.0))]
)
def test_in_a_table_learned_emphasis_rests_at_the_emphatic_weighting(mdp):
    """The batch holds each outcome twice, as an episode's first step and as a later one."""
    chain, eye = Chain(mdp), np.eye(mdp.num_states)
    o, d = chain.outcomes, chain.stationary
    starting = mdp.start * ((d[o.state] * chain.prob) @ o.terminal)
    columns = eye[o.state], o.reward, chain.discount, eye[o.next_state], chain.rho
    batch = Transition(*map(torch.tensor, columns), interest=torch.tensor(mdp.interest[o.state]))
    batch = batch.map(lambda x: torch.cat([x, x]))._replace(
        weight=torch.tensor(
            np.concatenate([x[o.state] * chain.prob for x in (starting, d - starting)])
        ),
        first=torch.arange(2 * len(o.state)) < len(o.state),
    )
    rest = Analysis(mdp).emphatic() / d - mdp.interest
    for h, rests in ((rest, True), (1.01 * rest, False)):
        LearnedEmphasis(linear(0 * d), aux := linear(h))(batch).backward()
        assert (abs(update_of(aux)).max() < 1e-12) == rests


@pytest.mark.parametrize("rule", [TDC, GTD2])
def test_the_exact_rules_take_a_minibatch_of_action_values(float64, rule):
    q, (x, x2) = MLP(3, 2, [4], "tanh"), torch.randn(2, 5, 3)
    reward, action, aux = torch.randn(5), torch.randint(2, (5,)), Tangent(q)
    names, sizes = zip(*((k, p.numel()) for k, p in q.named_parameters()), strict=True)
    w = torch.nn.utils.parameters_to_vector(q.parameters()).detach()
    torch.nn.utils.vector_to_parameters(h := torch.randn_like(w), aux.parameters())
    batch = Transition(x, reward, torch.full((5,), 0.9), x2, action=action)
    rule(q, aux, target=Greedy())(batch).backward()

    def values(w, x):
        parts = (a.view_as(p) for a, p in zip(w.split(sizes), q.parameters(), strict=True))
        return torch.func.functional_call(q, dict(zip(names, parts, strict=True)), x[None])[0]

    expected = 0
    for i in range(5):
        here, there = (
            (lambda w, i=i: values(w, x[i])[action[i]]),
            lambda w, i=i: values(w, x2[i]).max(),
        )
        phi, phi2 = torch.func.grad(here)(w), torch.func.grad(there)(w)
        delta, hessian = (
            reward[i] + 0.9 * there(w) - here(w),
            torch.func.jacrev(torch.func.grad(here))(w),
        )
        first = delta if rule is TDC else phi @ h
        expected += first * phi - 0.9 * (phi @ h) * phi2 - (delta - phi @ h) * hessian @ h
    update = -torch.cat([p.grad.flatten() for p in q.parameters()])
    torch.testing.assert_close(update, expected / 5)


REPLAYED = "algo.replay=20000 algo.batch_size=16 num_seeds=4 steps=60000"
REPLAYED += " algo.average=true algo.average_from=20000"


@pytest.mark.long
@pytest.mark.parametrize(
    ("algo", "rests"),
    [
        ("rg", lambda a: a.minimizer("be")),
        ("nonlinear_tdc", lambda a: a.td_fixed_point()),
        ("truncated_etd algo.emphasis_steps=8", lambda a: a.etd_fixed_point()),
    ],
)
def test_with_replay_a_family_finds_its_own_solution(train, algo, rests):
    analysis = Analysis(random_mdp(gamma=0.6, states=6, num_features=3))
    problem = "env=random_mdp env.gamma=0.6 env.states=6 env.num_features=3"
    found = train(f"algo={algo} {problem} {REPLAYED} optim.lr=0.01").weights[0]["weight"]
    assert_allclose(found.mean(0)[0], rests(analysis), atol=0.03)


@pytest.mark.long
def test_replayed_steps_teach_a_table_its_emphatic_weighting(train):
    run = train(f"algo=learned_etd env=collision features=tabular {REPLAYED} optim.lr=0.01")
    (state,) = torch.load(run.path / "checkpoint.pt")["runs"]["state"][:1]
    analysis, h = Analysis(collision()), state["learner"]["weights"]["aux.weight"]
    assert_allclose(1 + h.mean(0)[0], analysis.emphatic() / analysis.stationary, rtol=0.1)


@pytest.mark.long
def test_replayed_truncated_emphasis_keeps_its_lead_on_collision(train):
    td, emphatic = (
        train(f"algo={x} env=collision {REPLAYED} optim.lr=0.01").final("rmsve").mean()
        for x in ("td", "truncated_etd algo.emphasis_steps=7")
    )
    assert emphatic < 0.6 * td


@pytest.mark.long
@pytest.mark.parametrize(
    "algo",
    [
        "rg algo.target=greedy",
        "truncated_etd algo.target=greedy",
        "learned_etd algo.target=greedy",
        "nonlinear_tdc algo.target=greedy",
        "nonlinear_gtd2 algo.target=greedy",
        "iterated_td algo.target=greedy",
        "q_learning algo.target_rate=0.01 algo.ridge=0.0001 net.layer_norm=true",
        "q_learning algo.centering=true",
    ],
)
def test_a_replayed_network_learns_to_control(train, algo):
    problem = "env=random_mdp env.gamma=0.7 env.states=8 features=tabular algo.epsilon=0.5"
    run = train(f"algo={algo} {problem} net=mlp optim=adam optim.lr=0.001 {REPLAYED}")
    share = 0.75 if "gtd2" in algo else 0.15  # GTD2 is far slower than the others.
    assert run.final("rmsve").max() < share * run.metrics["rmsve"][..., 0].mean()
