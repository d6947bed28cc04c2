"""Each stateless loss, by its gradient."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from linear_updates import D, as_batch, gradient_td, linear, stream, update_of
from torch import nn

from torchtd import Successor, Transition
from torchtd.losses import (
    GTD2,
    HTD,
    TDC,
    TDRC,
    AveragerTD,
    Expected,
    Greedy,
    ProximalGTD2,
    ResidualGradient,
    Sarsa,
    SemiGradient,
)
from torchtd.nets import MLP, AuxHead, Averager
from torchtd.policies import epsilon_greedy, greedy, sample

seeds, sizes = st.integers(0, 2**31), st.sampled_from([1, 2, D, 7])


def close(a, b):
    np.testing.assert_allclose(a, b, rtol=0, atol=1e-10)


def case(seed, size):
    rng = np.random.default_rng(seed)
    steps, (w, h), weights = stream(rng, size), rng.normal(size=(2, D)), rng.uniform(size=size)
    return steps, w, h, weights, as_batch(steps)._replace(weight=torch.tensor(weights))


@pytest.mark.parametrize(
    ("make", "rule", "beta"),
    [
        (lambda v, h: SemiGradient(v), "td", 0),
        (TDC, "tdc", 0),
        (lambda v, h: TDRC(v, h, beta=0.7), "tdc", 0.7),
        (TDRC, "tdc", 1),
        (GTD2, "gtd2", 0),
        (HTD, "htd", 0),
    ],
)
@given(seeds, sizes)
def test_gradient_is_minus_the_mean_linear_update(make, rule, beta, seed, size):
    steps, w, h, weights, batch = case(seed, size)
    value, aux = linear(w), linear(h)
    make(value, aux)(batch).backward()
    updates = [
        gradient_td(rule, s, w, h, m * s.rho * s.x, m * s.x, m=m, beta=beta)
        for s, m in zip(steps, weights, strict=True)
    ]
    close(update_of(value), np.mean([dw for dw, _ in updates], 0))
    if rule != "td":
        close(update_of(aux), np.mean([dh for _, dh in updates], 0))


@pytest.mark.parametrize(
    ("error", "slope"), [("absolute", np.sign), ("huber", lambda d: np.clip(d, -1, 1))]
)
@given(seeds)
def test_robust_errors(error, slope, seed):
    steps, w, _, weights, batch = case(seed, 7)
    value = linear(w)
    SemiGradient(value, error=error)(batch).backward()
    each = [s.rho * slope(s.reward + w @ (s.discount * s.x2 - s.x)) * s.x for s in steps]
    close(update_of(value), weights @ each / 7)


@given(seeds)
def test_the_books_form_of_the_auxiliary_update(seed):
    (s,), w, h, (m,), batch = case(seed, 1)
    value, aux = linear(w), linear(h)
    TDC(value, aux, rho_on_aux=True)(batch).backward()
    delta = s.reward + w @ (s.discount * s.x2 - s.x)
    close(update_of(aux), m * s.rho * (delta - h @ s.x) * s.x)


@given(seeds, sizes)
def test_residual_gradients(seed, size):
    steps, w, _, weights, batch = case(seed, size)
    others = stream(np.random.default_rng(seed + 1), size)
    value = linear(w)
    ResidualGradient(value)(batch._replace(second=Successor(*as_batch(others)[1:5]))).backward()
    double = [
        (s.rho * (s.reward + s.discount * w @ s.x2) - w @ s.x) * (s.x - t.discount * t.rho * t.x2)
        for s, t in zip(steps, others, strict=True)
    ]
    close(update_of(value), weights @ double / size)
    naive = [
        s.rho * (s.reward + w @ (s.discount * s.x2 - s.x)) * (s.x - s.discount * s.x2)
        for s in steps
    ]
    for option in ("naive", "deterministic"):
        ResidualGradient(value, **{option: True})(batch).backward()
        close(update_of(value), weights @ naive / size)
    with pytest.raises(ValueError, match="second, independent successor"):
        ResidualGradient(value)(batch)


@given(seeds)
def test_proximal_gtd2_applies_the_midpoints_update(seed):
    (s,), w, h, _, batch = case(seed, 1)
    value, aux = linear(w), linear(h)
    ProximalGTD2(value, aux, lr=0.1, aux_lr_ratio=3)(batch._replace(weight=None)).backward()
    dw, dh = gradient_td("gtd2", s, w, h, s.rho * s.x, s.x)
    dw, dh = gradient_td("gtd2", s, w + 0.1 * dw, h + 0.3 * dh, s.rho * s.x, s.x)
    close(update_of(value), dw)
    close(update_of(aux), dh)


@pytest.mark.parametrize("name", ["sarsa", "expected", "greedy"])
@given(seeds)
def test_action_value_updates(name, seed):
    (s,), _, _, _, batch = case(seed, 1)
    rng = np.random.default_rng(seed)
    w, h = rng.normal(size=(2, 3, D))
    a, a2, pi = rng.integers(3), rng.integers(3), rng.dirichlet(np.ones(3))
    batch = batch._replace(weight=None, action=torch.tensor([a]), next_action=torch.tensor([a2]))
    batch = batch._replace(next_policy=torch.tensor(pi)[None], rho=None)
    target, onward = {
        "sarsa": (Sarsa(), np.eye(3)[a2]),
        "expected": (Expected(), pi),
        "greedy": (Greedy(), np.eye(3)[(w @ s.x2).argmax()]),
    }[name]
    value, aux = linear(w), linear(h)
    TDRC(value, aux, beta=0.5, target=target)(batch).backward()
    x, x2 = np.outer(np.eye(3)[a], s.x), np.outer(onward, s.x2)
    delta, guess = s.reward + (w * (s.discount * x2 - x)).sum(), (h * x).sum()
    close(update_of(value), delta * x - s.discount * guess * x2)
    close(update_of(aux), (delta - guess) * x - 0.5 * h)


def test_double_q_chooses_with_one_network_and_values_with_the_other():
    value, frozen = linear([[1.0], [2.0]]), linear([[7.0], [5.0]])
    one = torch.ones(1).double()
    batch = Transition(0 * one[None], 0 * one, one, one[None], action=torch.tensor([0]))
    for double, backup in ((False, 7), (True, 5)):
        loss = TDC(
            value, linear([[0.0], [0.0]]), target=Greedy(double=double), target_network=frozen
        )
        assert loss.td_error(batch).item() == backup
    assert len(loss.param_groups(0.1)[0]["params"]) == 1
    with pytest.raises(ValueError, match="needs a target_network"):
        SemiGradient(value, target=Greedy(double=True))
    with pytest.raises(ValueError, match="deepcopy"):
        SemiGradient(value, target_network=value)


def test_policies_at_ties_and_edges():
    q = torch.tensor([1.0, 1.0, 0.0])
    assert greedy(q).tolist() == [0.5, 0.5, 0]
    assert epsilon_greedy(q, 0.3).tolist() == pytest.approx([0.45, 0.45, 0.1])
    assert greedy(q * torch.nan).tolist() == pytest.approx([1 / 3] * 3)
    draws = torch.tensor([0, 0.49, 0.5, 1 - 2**-24])
    assert sample(torch.tensor([0, 0.5, 0.4999, 0]).expand(4, 4), draws).tolist() == [1, 1, 2, 2]


def test_expected_sarsas_weights_sum_to_one():
    one = torch.ones(1).double()
    batch = Transition(one[None], 0 * one, one, one[None], action=torch.tensor([0]))
    loss = SemiGradient(linear([[0.0], [10.0]]), target=Expected(lambda q: epsilon_greedy(q, 0.2)))
    assert loss.td_error(batch).item() == pytest.approx(9)


def network_batch():
    return as_batch(stream(np.random.default_rng(0), 6))


def test_a_head_neither_trains_nor_regularises_the_trunk(float64):
    value, head, batch = MLP(D, hidden=[5]), AuxHead(5), network_batch()
    nn.init.normal_(head.weight)
    TDRC(value, head, beta=3)(batch).backward()
    h = head(value.forward_with_hidden(batch.obs)[1]).detach()[:, 0]
    v, bootstrap = value(batch.obs)[:, 0], batch.discount * value(batch.next_obs)[:, 0]
    bare = batch.rho * (h * bootstrap - (batch.reward + bootstrap - v).detach() * v)
    for p, g in zip(
        value.parameters(), torch.autograd.grad(bare.mean(), value.parameters()), strict=True
    ):
        close(p.grad, g)


def test_an_aux_module_does_not_train_the_layers_it_shares(float64):
    trunk = nn.Sequential(nn.Linear(D, 5), nn.Tanh())
    value, aux = nn.Sequential(trunk, nn.Linear(5, 1)), nn.Sequential(trunk, nn.Linear(5, 1))
    apart = TDRC(copy.deepcopy(value), copy.deepcopy(aux))
    shared = TDRC(value, aux)
    for loss in (shared, apart):
        loss(network_batch()).backward()
    close(trunk[0].weight.grad, apart.value[0][0].weight.grad)
    assert [(len(g["params"]), g["lr"]) for g in shared.param_groups(0.5, 4)] == [(4, 0.5), (2, 2)]


def test_tdc_with_h_at_zero_is_td(float64):
    value, batch = MLP(D), network_batch()
    td = torch.autograd.grad(SemiGradient(value)(batch), value.parameters())
    tdc = torch.autograd.grad(TDC(value, AuxHead(64))(batch), value.parameters())
    for a, b in zip(td, tdc, strict=True):
        close(a, b)


def test_the_averager_moves_each_anchor_towards_the_target(float64):
    value = Averager(torch.tensor([[0.0], [1.0]]), bandwidth=1)
    value.weight.data = torch.tensor([2.0, 4.0])
    one = torch.ones(1)
    AveragerTD(value)(Transition(0 * one[None], one, 0 * one, one[None], 2 * one)).backward()
    kernel = np.array([1, np.exp(-0.5)]) / (1 + np.exp(-0.5))
    close(update_of(value), 2 * kernel * [1 - 2, 1 - 4])


@pytest.mark.parametrize("size", [1, D])
@pytest.mark.parametrize("field", ["reward", "discount", "rho", "weight", "next_obs"])
def test_no_shape_is_broadcast(field, size):
    *_, batch = case(0, size)
    loss = TDC(linear(np.ones(D)), linear(np.ones(D)))
    for wrong in (getattr(batch, field)[..., None], getattr(batch, field)[0]):
        with pytest.raises(ValueError, match=field):
            loss(batch._replace(**{field: wrong}))


def test_outputs_may_be_flat_or_a_column_and_nothing_else():
    *_, batch = case(0, D)
    column = linear(np.ones(D))
    assert SemiGradient(nn.Sequential(column, nn.Flatten(0)))(batch) == SemiGradient(column)(batch)
    with pytest.raises(ValueError, match=r"must return \[4\] or \[4, 1\]"):
        SemiGradient(linear(np.ones((D, D))))(batch)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda v, b: SemiGradient(v)(b._replace(discount=b.discount > 0)), "not a done flag"),
        (lambda v, b: SemiGradient(v)(b._replace(discount=0.9)), "must be a tensor"),
        (lambda v, b: SemiGradient(v)(b.map(lambda x: x[:0])), "at least one row"),
        (lambda v, b: SemiGradient(v, error="hubert"), "Did you mean 'huber'"),
        (lambda v, b: SemiGradient(v, target=Greedy())(b), "needs the batch's actions"),
        (lambda v, b: SemiGradient(v, target=Sarsa())(b), "next_action"),
        (lambda v, b: SemiGradient(v, target=Expected())(b), "next_policy"),
        (lambda v, b: SemiGradient(v, target=Greedy), "such as Greedy"),
        (lambda v, b: SemiGradient(v.requires_grad_(False)), "nothing to train"),
        (lambda v, b: TDC(v, linear(np.ones((2, D))))(b), "aux gives"),
        (lambda v, b: Sarsa().ratio(b), "next_rho as well"),
        (lambda v, b: TDC(v, v), "no parameters of its own"),
        (lambda v, b: TDC(v, AuxHead(D)), "forward_with_hidden"),
        (lambda v, b: TDRC(v, copy.deepcopy(v), beta=-1), "beta"),
        (lambda v, b: HTD(v, copy.deepcopy(v), target=Greedy()), "state values"),
        (
            lambda v, b: ResidualGradient(v)(b._replace(second=Successor(*b[1:4]))),
            "both successors",
        ),
    ],
)
def test_misuse_is_named(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt(linear(np.ones(D)), network_batch())


def test_the_library_loads_no_heavy_framework():
    code = (
        "import sys, torchtd.losses, torchtd.exact, torchtd.features, torchtd.offline;"
        "print({'hydra', 'omegaconf', 'tensorboard', 'gymnasium'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
