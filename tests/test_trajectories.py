"""Losses and returns on `[T, B]` batches, against the backward view and against plain loops."""

from operator import itemgetter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchtd import Transition
from torchtd.losses import (
    GTD2,
    HTD,
    TDC,
    TDRC,
    Emphasis,
    Expected,
    Greedy,
    NStep,
    Online,
    Sarsa,
    SemiGradient,
    StateValue,
    StreamingTDRC,
    Trace,
    Trajectories,
    cuts,
    lambda_returns,
)
from torchtd.nets import MLP

pytestmark = pytest.mark.usefixtures("float64")
seeds, few = st.integers(0, 2**31), settings(max_examples=3)
T, B, ACTIONS = 7, 3, 2


def trajectories(seed, length=T):
    """With terminations, whose observations are NaN, and time limits."""
    torch.manual_seed(seed)
    obs, actions = torch.randn(length + 1, B, 3), torch.randint(ACTIONS, (length + 1, B))
    policy = torch.rand(length + 1, B, ACTIONS).softmax(2)
    pi = policy.gather(2, actions[..., None])[..., 0]
    rho, end = pi / (0.2 + 0.6 * torch.rand_like(pi)), torch.randint(6, (length, B))
    terminated, truncated = end == 0, end == 1
    after = torch.where(truncated[..., None], torch.randn_like(obs[1:]), obs[1:])
    return Transition(
        obs[:-1],
        torch.randn(length, B),
        (0.5 + 0.5 * torch.rand(length, B)) * ~terminated,
        after.masked_fill(terminated[..., None], torch.nan),
        rho[:-1],
        action=actions[:-1],
        next_action=actions[1:],
        next_rho=rho[1:],
        next_policy=policy[1:],
        target_prob=pi[:-1],
        interest=torch.rand(length, B),
        first=(terminated | truncated).roll(1, 0),
    )


def network(outputs=1):
    return MLP(3, outputs, [4], "tanh")


def gradient(loss, total):
    return torch.cat([g.flatten() for g in torch.autograd.grad(total, [*loss.parameters()])])


def rule(kind, target=None):
    networks = [network(ACTIONS if target else 1) for _ in range(1 + (kind is not SemiGradient))]
    return kind(*networks, target=target)


SEMI_GRADIENT = [
    (None, cuts.importance, None),
    (None, cuts.importance, 1.0),
    (None, cuts.retrace, None),
    (None, cuts.tree_backup, None),
    (Sarsa(), cuts.importance, None),
    (Expected(), cuts.retrace, None),
    (Expected(), cuts.tree_backup, None),
    (Greedy(), cuts.uncorrected, None),
]


@pytest.mark.parametrize(("target", "cut", "clip"), SEMI_GRADIENT)
@few
@given(seeds)
def test_the_forward_views_returns_give_the_update_of_the_traces(target, cut, clip, seed):
    batch, loss = trajectories(seed), rule(SemiGradient, target)
    parts = {"trace": Trace(0.8, cut), "rho_clip": clip}
    online = Online(loss, **parts)
    backward = sum(gradient(loss, online(batch.map(itemgetter(t)))) for t in range(T)) / T
    returns = Trajectories(loss, **parts).returns(batch).flatten()
    v = loss.predict(batch.obs.flatten(0, 1), batch.action.flatten())
    torch.testing.assert_close(gradient(loss, 0.5 * (returns - v).square().mean()), backward)


@pytest.mark.parametrize(
    ("kind", "target", "cut"),
    [
        *((kind, None, cuts.importance) for kind in (SemiGradient, TDC, TDRC, GTD2, HTD)),
        (TDC, Expected(), cuts.importance),
        (StreamingTDRC, Greedy(), cuts.retrace),
        (StreamingTDRC, Greedy(), cuts.late_retrace),
    ],
)
@few
@given(seeds)
def test_any_rule_gives_the_mean_of_its_online_updates(kind, target, cut, seed):
    batch, loss = trajectories(seed), rule(kind, target)
    emphasis = Emphasis() if cut is cuts.importance else None
    online = Online(loss, trace=Trace(0.7, cut), emphasis=emphasis)
    expected = sum(gradient(loss, online(batch.map(itemgetter(t)))) for t in range(T)) / T
    if emphasis:  # In two parts, as from two rollouts
        first, carried = emphasis.along(batch.map(lambda x: x[:3]), None, 0.7, bool(target))
        rest, _ = emphasis.along(batch.map(lambda x: x[3:]), carried, 0.7, bool(target))
        batch = batch._replace(weight=torch.cat([first, rest]))
    found = gradient(loss, Trajectories(loss, trace=Trace(0.7, cut))(batch))
    torch.testing.assert_close(found, expected)


def by_a_loop(batch, loss, later, depth=T):
    """Each step's return, where `later(t, b, G′, v′)` takes the place of v′."""
    next_value = loss.target.next_value(
        *[loss.value(batch.next_obs.flatten(0, 1).nan_to_num())] * 2,
        batch.map(lambda x: x.flatten(0, 1)),
    ).view(T, B)

    def g(t, b, left):
        stops = t == T - 1 or left == 1 or batch.first[t + 1, b]
        v = next_value[t, b]
        return batch.reward[t, b] + batch.discount[t, b] * (
            v if stops else later(t + 1, b, g(t + 1, b, left - 1), v)
        )

    return torch.tensor([[g(t, b, depth).item() for b in range(B)] for t in range(T)])


@few
@given(seeds)
def test_pengs_return_mixes_in_the_maximum_and_so_is_not_an_uncorrected_trace(seed):
    batch, loss = trajectories(seed), rule(SemiGradient, Greedy())
    peng, trace = (Trajectories(loss, trace=Trace(0.6, c)) for c in (cuts.peng, cuts.uncorrected))
    expected = by_a_loop(batch, loss, lambda t, b, g, v: 0.4 * v + 0.6 * g)
    torch.testing.assert_close(peng.returns(batch), expected)
    assert not torch.allclose(trace.returns(batch), expected)
    q = loss.predict(batch.obs.flatten(0, 1), batch.action.flatten())
    regression = 0.5 * (expected.flatten() - q).square().mean()
    torch.testing.assert_close(gradient(loss, peng(batch)), gradient(loss, regression))


@pytest.mark.parametrize("n", [1, 3, 20])
@few
@given(seeds)
def test_n_step_returns_stop_at_episode_ends_and_at_the_last_step(n, seed):
    batch, loss = trajectories(seed), rule(SemiGradient, Expected())
    q = loss.predict(batch.obs.flatten(0, 1), batch.action.flatten()).view(T, B)
    later = {
        cuts.uncorrected: lambda t, b, g, v: g,
        cuts.retrace: lambda t, b, g, v: v + batch.rho[t, b].clamp(max=1) * (g - q[t, b]),
        cuts.tree_backup: lambda t, b, g, v: v + batch.target_prob[t, b] * (g - q[t, b]),
    }
    for cut, step in later.items():
        unrolled = Trajectories(loss, n_step=NStep(n, cut))
        torch.testing.assert_close(unrolled.returns(batch), g := by_a_loop(batch, loss, step, n))
        expected = torch.autograd.grad(
            0.5 * (g - q).square().mean(), loss.value.head.bias, retain_graph=True
        )
        torch.testing.assert_close(gradient(loss, unrolled(batch))[-ACTIONS:], expected[0])


@few
@given(seeds)
def test_v_trace_is_the_published_sum(seed):
    batch, loss = trajectories(seed), rule(SemiGradient)
    v = loss.predict(batch.obs.flatten(0, 1)).view(T, B).detach()
    delta = loss.td_error(batch.map(lambda x: x.flatten(0, 1))).view(T, B)
    rho, expected = batch.rho.clamp(max=1), v.clone()
    for s, b in np.ndindex(T, B):
        for t in range(s, T):
            if t > s and batch.first[t, b]:
                break
            expected[s, b] += (batch.discount * rho)[s:t, b].prod() * rho[t, b] * delta[t, b]
    found = Trajectories(loss, trace=Trace(1.0), rho_clip=1.0).returns(batch)
    torch.testing.assert_close(found, expected)


def test_a_late_cut_lets_an_exploratory_steps_error_reach_the_steps_before():
    """The second of three actions is exploratory, and each step has a feature of its own."""

    def update(cut):
        q = torch.nn.Linear(3, 1, bias=False)
        torch.nn.init.zeros_(q.weight)
        x, ones = torch.eye(3)[:, None], torch.ones(3, 1)
        reward, rho = torch.tensor([[1.0], [10], [100]]), torch.tensor([[1.0], [0], [1]])
        batch = Transition(x, reward, ones, x, rho, action=0 * ones.long())
        loss = SemiGradient(q, target=Greedy())
        return (-3 * gradient(loss, Trajectories(loss, trace=Trace(0.5, cut))(batch))).tolist()

    assert update(cuts.retrace) == pytest.approx([1, 60, 100])
    assert update(cuts.late_retrace) == pytest.approx([6, 10, 100])


def test_a_batch_without_both_axes_is_refused():
    loss, batch = Trajectories(rule(SemiGradient)), trajectories(0)
    for wrong in (batch.map(itemgetter(0)), batch._replace(rho=batch.rho.T)):
        with pytest.raises(ValueError, match=r"axes \[T, B\]"):
            loss(wrong)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (lambda x: {"first": x.first.numpy()}, "first must be a tensor"),
        (lambda x: {"discount": 0.9}, "discount must be a tensor"),
        (lambda x: {"discount": x.discount == 0}, "not a done flag"),
        (lambda x: {"rho": x.rho[..., None]}, r"rho has \[7, 3, 1\]"),
    ],
)
def test_a_field_of_the_wrong_kind_is_named_and_not_dropped(fields, message):
    batch, critic = trajectories(0), Trajectories(rule(SemiGradient), trace=Trace(0.5))
    values = batch.reward, batch.reward, 0.5, cuts.importance, StateValue()
    for call in (critic, critic.returns, Emphasis().along, lambda x: lambda_returns(x, *values)):
        with pytest.raises((TypeError, ValueError), match=message):
            call(batch._replace(**fields(batch)))


def test_values_that_would_broadcast_are_refused():
    batch = trajectories(0)
    x, rest = batch.reward, (cuts.importance, StateValue())
    for arguments, message in [
        ((x[0], x, 0.5), r"bootstrap has \[3\]"),
        ((x, x[..., None], 0.5), r"value has \[7, 3, 1\]"),
        ((x, x, 95), "lam must lie in"),
    ]:
        with pytest.raises(ValueError, match=message):
            lambda_returns(batch, *arguments, *rest)


def test_v_trace_does_not_run_on_policy_for_want_of_its_ratios():
    batch, critic = trajectories(0), Trajectories(rule(SemiGradient), rho_clip=1.0)
    with pytest.raises(ValueError, match="give that"):
        critic(batch._replace(rho=None, behavior_prob=batch.target_prob / batch.rho))


def test_the_td_errors_are_those_of_each_step():
    batch, loss = trajectories(0), rule(SemiGradient)
    each = torch.stack([loss.td_error(batch.map(itemgetter(t))) for t in range(T)])
    torch.testing.assert_close(Trajectories(loss, trace=Trace(0.5)).td_error(batch), each)
