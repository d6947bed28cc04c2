"""Losses with memory, step by step against the recursions, while the weights move."""

import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from linear_updates import D, as_batch, gradient_td, linear, stream, update_of

from torchtd import Transition
from torchtd.losses import (
    GTD2,
    HTD,
    LSTD,
    TDC,
    TDRC,
    AverageReward,
    Emphasis,
    Expected,
    Greedy,
    NStep,
    Online,
    ResidualGradient,
    Sarsa,
    SemiGradient,
    StreamingTDRC,
    Trace,
    Usage,
    cuts,
)
from torchtd.nets import MLP, Tangent

seeds, lams = st.integers(0, 2**31), st.sampled_from([0.0, 0.6, 1.0])
RULES = {
    "td": (lambda v, h: SemiGradient(v), "td", 0),
    "tdc": (TDC, "tdc", 0),
    "tdrc": (TDRC, "tdc", 1),
    "gtd2": (GTD2, "gtd2", 0),
    "htd": (HTD, "htd", 0),
}


def close(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-10)


def with_past(steps):
    """Each step with the discount and the step before it; the discount is 0 at a start."""
    for s, before in zip(steps, [steps[0], *steps], strict=False):
        yield s, 0.0 if s.first else before.discount, before


def follow(loss, batch, *modules):
    """The modules' updates on `batch`. They are applied too, so that old weights would show."""
    loss(batch).backward()
    updates = [update_of(module) for module in modules]
    for module, update in zip(modules, updates, strict=True):
        module.weight.data += 0.05 * torch.tensor(update)
    return updates


def weights_of(*modules):
    return [module.weight.detach().numpy().squeeze().copy() for module in modules]


@pytest.mark.parametrize("emphasis", [None, Emphasis(), Emphasis(beta=0.3)])
@pytest.mark.parametrize("name", RULES)
@given(seeds, lams)
def test_traces_and_emphasis(name, emphasis, seed, lam):
    make, rule, beta = RULES[name]
    rng = np.random.default_rng(seed)
    value, aux = map(linear, rng.normal(size=(2, D)))
    loss = Online(make(value, aux), trace=Trace(lam), emphasis=emphasis)
    z, z_b, f = np.zeros(D), np.zeros(D), 0.0
    for s, gamma, before in with_past(stream(rng, 8)):
        f = before.rho * ((emphasis and emphasis.beta) or gamma) * (gamma > 0) * f + s.interest
        m = lam * s.interest + (1 - lam) * f if emphasis else 1
        z, z_b = s.rho * (gamma * lam * z + m * s.x), gamma * lam * z_b + m * s.x
        expected = gradient_td(rule, s, *weights_of(value, aux), z, z_b, lam, m, beta)
        trained = (value,) if name == "td" else (value, aux)
        for found, wanted in zip(follow(loss, as_batch([s]), *trained), expected, strict=False):
            close(found, wanted)


@pytest.mark.parametrize(
    ("cut", "clip", "c"),
    [
        (cuts.tree_backup, None, lambda s: 0.8 * s.pi),
        (cuts.retrace, None, lambda s: 0.8 * min(1, s.rho)),
        (
            cuts.action_dependent,
            None,
            lambda s: s.pi and s.pi * min(0.8, 1 / max(s.pi, s.pi / s.rho)),
        ),
        (cuts.importance, 1.0, lambda s: 0.8 * min(1, s.rho)),
    ],
)
@given(seeds)
def test_cut_traces_and_vtrace(cut, clip, c, seed):
    rng = np.random.default_rng(seed)
    value, z = linear(rng.normal(size=D)), np.zeros(D)
    loss = Online(SemiGradient(value), trace=Trace(0.8, cut), rho_clip=clip)
    for s, gamma, before in with_past(stream(rng)):
        z = gamma * c(before) * z + s.x
        delta = s.reward + weights_of(value)[0] @ (s.discount * s.x2 - s.x)
        close(follow(loss, as_batch([s]), value)[0], min(s.rho, clip or np.inf) * delta * z)


@given(seeds, lams)
def test_gq_with_emphasis_uses_this_actions_ratio(seed, lam):
    rng = np.random.default_rng(seed)
    value, aux = map(linear, rng.normal(size=(2, 2, D)))
    loss = Online(TDC(value, aux, target=Expected()), trace=Trace(lam), emphasis=Emphasis())
    z, f, pi = np.zeros((2, D)), 0.0, np.array([0.3, 0.7])
    for s, gamma, _ in with_past(stream(rng, 8)):
        a, (w, h) = rng.integers(2), weights_of(value, aux)
        x, x2 = np.outer(np.eye(2)[a], s.x), np.outer(pi, s.x2)
        f = s.rho * gamma * f + s.interest
        m = lam * s.interest + (1 - lam) * f
        z, delta = gamma * lam * s.rho * z + m * x, s.reward + (w * (s.discount * x2 - x)).sum()
        batch = as_batch([s])._replace(action=torch.tensor([a]), next_policy=torch.tensor(pi[None]))
        dw, dh = follow(loss, batch, value, aux)
        close(dw, delta * z - s.discount * (1 - lam) * (z * h).sum() * x2)
        close(dh, delta * z - m * (h * x).sum() * x)


def test_streaming_qrc_on_networks(float64):
    rng = np.random.default_rng(1)
    q, h = MLP(D, 2, [5], "tanh"), MLP(D, 2, [3], "tanh")
    rule = StreamingTDRC(q, h, beta=0.5, target=Greedy())
    loss, optimizer = (
        Online(rule, trace=Trace(0.8, cuts.retrace)),
        torch.optim.SGD(rule.parameters(), 0.1),
    )

    def gradient(y, net):
        return torch.cat([g.flatten() for g in torch.autograd.grad(y, net.parameters())])

    z_q = z_h = z_psi = 0
    for s, gamma, _ in with_past(stream(rng, 15)):
        a, was_greedy = rng.integers(2), rng.uniform() < 0.8
        batch = as_batch([s])._replace(
            action=torch.tensor([a]), rho=torch.tensor([1.1 * was_greedy])
        )
        delta = s.reward + s.discount * q(batch.next_obs).max() - q(batch.obs)[0, a]
        guess = h(batch.obs)[0, a].item()
        grad_q, grad_h = gradient(q(batch.obs)[0, a], q), gradient(h(batch.obs)[0, a], h)
        decay = 0.8 * gamma * was_greedy
        z_q, z_h, z_psi = decay * z_q + grad_q, decay * z_h + guess, decay * z_psi + grad_h
        psi = torch.nn.utils.parameters_to_vector(h.parameters()).detach()
        wanted = [
            delta.item() * z_q - guess * grad_q - z_h * gradient(delta, q),
            delta.item() * z_psi - guess * grad_h - 0.5 * psi,
        ]
        optimizer.zero_grad()
        loss(batch).backward()
        close(-torch.cat([p.grad.flatten() for p in rule.parameters()]), torch.cat(wanted))
        optimizer.step()


def test_rows_are_separate_streams(float64):
    streams = [stream(np.random.default_rng(seed)) for seed in range(3)]
    rule = TDRC(MLP(D, hidden=[3]), MLP(D, hidden=[3]))
    together, *apart = (Online(rule, trace=Trace(0.9), emphasis=Emphasis()) for _ in range(4))
    for steps in zip(*streams, strict=True):
        mean = sum(loss(as_batch([s])) for loss, s in zip(apart, steps, strict=True)) / 3
        both = (
            torch.autograd.grad(y, rule.parameters()) for y in (together(as_batch(steps)), mean)
        )
        for a, b in zip(*both, strict=True):
            close(a, b)
    with pytest.raises(ValueError, match="follows 3 streams"):
        together(as_batch(steps[:1]))


def test_the_memory_is_saved_with_the_loss():
    steps, value = stream(np.random.default_rng(0)), linear(np.ones(D))
    for s in steps:
        s.rho, s.discount, s.first = 1.5, 0.9, False
    first, second = (
        Online(SemiGradient(copy.deepcopy(value)), trace=Trace(1.0), emphasis=Emphasis())
        for _ in range(2)
    )
    for s in steps[:2]:
        first(as_batch([s]))
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert first.state["traces"]["value"]["z"]["value.weight"].any()
    close(*(follow(loss, as_batch(steps[2:3]), loss.loss.value)[0] for loss in (first, second)))


@given(seeds, st.integers(1, 13))
def test_n_step_returns_stop_at_episode_ends(seed, n):
    """With n past every episode's length, these are Monte Carlo returns."""
    rng = np.random.default_rng(seed)
    steps, w = stream(rng, 24), rng.normal(size=D)
    value = linear(w)
    loss = Online(SemiGradient(value), n_step=NStep(n))
    for t, s in enumerate(steps):
        loss(as_batch([s])).backward()
        if t < n - 1:
            assert not update_of(value).any()
            continue
        start, *later = steps[t - n + 1 : t + 1]
        g, discount, rho, last = start.reward, start.discount, start.rho, start
        for step in later:
            if step.first:
                break
            g, discount, rho, last = (
                g + discount * step.reward,
                discount * step.discount,
                rho * step.rho,
                step,
            )
        close(update_of(value), rho * (g + discount * w @ last.x2 - w @ start.x) * start.x)


@pytest.mark.parametrize(("last_discount", "target"), [(0.5, 2.5), (0.0, 1.5)])
def test_three_steps_over_a_two_step_episode(float64, last_discount, target):
    window = Transition(
        obs=torch.zeros(1, 3, 1),
        reward=torch.tensor([[1.0, 1, 100]]),
        discount=torch.tensor([[0.5, last_discount, 0.5]]),
        next_obs=torch.tensor([[[9.0], [4], [9]]]),
        first=torch.tensor([[True, False, True]]),
    )
    rule = SemiGradient(linear([1.0]))
    assert rule.td_error(NStep(3).fold(window, rule)).item() == target


@pytest.mark.parametrize("kind", ["sarsa", "expected", "tree_backup", "retrace"])
def test_n_step_action_values_off_policy(float64, kind):
    rng = np.random.default_rng(0)
    w, x, r = rng.normal(size=(2, D)), rng.normal(size=(4, D)), rng.normal(size=3)
    a, pi, rho = [0, 1, 1, 0], rng.dirichlet([1, 1], 4), rng.uniform(0.5, 2, 4)
    q, taken = x @ w.T, pi[range(4), a]
    columns = {
        "obs": x[:3],
        "reward": r,
        "discount": np.full(3, 0.9),
        "next_obs": x[1:],
        "rho": rho[:3],
    }
    columns |= {"action": a[:3], "next_action": a[1:], "next_rho": rho[1:], "next_policy": pi[1:]}
    columns["target_prob"] = taken[:3]
    value = linear(w)
    rule = SemiGradient(value, target=Sarsa() if kind == "sarsa" else Expected())
    window = Transition(**{name: torch.tensor(column)[None] for name, column in columns.items()})
    rule(NStep(3, getattr(cuts, kind, cuts.importance)).fold(window, rule)).backward()

    g, weight = r[2] + 0.9 * (q[3, a[3]] if kind == "sarsa" else pi[3] @ q[3]), 1
    if kind in ("sarsa", "expected"):
        g, weight = r[0] + 0.9 * (r[1] + 0.9 * g), rho[1 : 4 if kind == "sarsa" else 3].prod()
    else:
        c = taken if kind == "tree_backup" else rho.clip(max=1)
        for t in (2, 1):
            g = r[t - 1] + 0.9 * (pi[t] @ q[t] + c[t] * (g - q[t, a[t]]))
    close(update_of(value)[0], weight * (g - q[0, 0]) * x[0])


@given(seeds)
def test_differential_td(seed):
    rng = np.random.default_rng(seed)
    value, average = linear(rng.normal(size=D)), 0.0
    loss = Online(SemiGradient(value), average_reward=AverageReward(0.2))
    for s in stream(rng):
        s.discount = 1.0
        delta = s.reward - average + weights_of(value)[0] @ (s.x2 - s.x)
        average += 0.2 * s.rho * delta
        close(follow(loss, as_batch([s]), value)[0], s.rho * delta * s.x)
        close(loss.state["average_reward"], average)


@given(seeds, lams)
def test_weighted_importance_sampling(seed, lam):
    rng = np.random.default_rng(seed)
    value, aux = map(linear, rng.normal(size=(2, D)))
    loss = Online(TDC(value, aux), trace=Trace(lam), usage=Usage(0.01, 30.0))
    z, y, u = np.zeros(D), np.zeros(D), np.full(D, 30.0)
    for s, gamma, _ in with_past(stream(rng, 8)):
        k = 1 - 0.01 * s.x**2
        u = k * u + s.rho * s.x**2 + (s.rho - 1) * gamma * lam * k * y
        y, z = s.rho * (gamma * lam * k * y + s.x**2), s.rho * (gamma * lam * z + s.x)
        dw, dh = gradient_td("tdc", s, *weights_of(value, aux), z, z, lam)
        close(follow(loss, as_batch([s]), value, aux), [dw / u, dh])


@given(seeds, lams)
def test_lstd(seed, lam):
    lstd, a, b, z = LSTD(D, lam), np.zeros((D, D)), np.zeros(D), np.zeros(D)
    for s, gamma, _ in with_past(stream(np.random.default_rng(seed), 20)):
        z = s.rho * (gamma * lam * z + s.x)
        a, b = a + np.outer(z, s.x - s.discount * s.x2), b + s.reward * z
        lstd(as_batch([s]))
    np.testing.assert_allclose(lstd.solve(), np.linalg.solve(a, b), rtol=1e-8)


def test_psi_runs_through_the_papers_three_points():
    assert [cuts.psi_for(zeta, 0.2, 0.8) for zeta in (0, 0.5, 1)] == pytest.approx([0, 1.25, 5])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda v, h: Trace(1.5), "lam"),
        (lambda v, h: Online(TDC(v, h), trace=0.9), "pass Trace"),
        (lambda v, h: Online(TDC(v, h), trace=Trace(0.9, "retrace")), "function from cuts"),
        (lambda v, h: NStep(0), "at least 1"),
        (lambda v, h: Online(ResidualGradient(v), trace=Trace(0.5)), "no form with"),
        (lambda v, h: Online(TDC(v, Tangent(v)), trace=Trace(0.5)), "exact nonlinear"),
        (lambda v, h: Online(TDC(v, h), trace=Trace(0.5, cuts.retrace)), "importance-sampled"),
        (lambda v, h: Online(TDC(v, h), trace=Trace(0.5), n_step=NStep(2)), "do not combine"),
        (lambda v, h: Online(SemiGradient(v), n_step=NStep(2, cuts.retrace)), "action values"),
    ],
)
def test_senseless_combinations_are_refused(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt(linear(np.ones(D)), linear(np.ones(D)))


def test_lstd_never_reads_a_terminal_observation():
    lstd, one = LSTD(1), torch.ones(1)
    lstd(Transition(one[None], 3 * one, 0 * one, torch.full((1, 1), torch.nan)))
    assert lstd.solve().tolist() == [3]


def test_centering_refuses_a_gamma_of_one():
    with pytest.raises(ValueError, match="gamma below 1"):
        AverageReward(0.1, gamma=1.0)
