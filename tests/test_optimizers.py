"""Optimizers in the trainer, against the same ones in a plain loop."""

import numpy as np
import own_parts
import pytest
import torch
from linear_updates import D, as_batch, linear, stream

import torchtd
from torchtd.envs.counterexamples import baird
from torchtd.exact import Chain
from torchtd.losses import Online, SemiGradient, Trace
from torchtd.optim.obgd import ObGD
from torchtd.optim.peak import PeakScaled

STEPS, SIZES = 8, [0.003, 0.02]


def plain_loop(make, clip_norm=None):
    """Expected TD on Baird's problem, whose gradient is Aw − b."""
    mdp = baird()
    chain, x = Chain(mdp), mdp.features
    successors = chain.matrix(chain.rho * chain.discount).toarray()
    a = torch.tensor(x.T * chain.stationary @ (x - successors @ x))
    w = torch.tensor(mdp.initial_weights[None], dtype=torch.float64, requires_grad=True)
    optimizer = make([w])
    for _ in range(STEPS):
        w.grad = w.detach() @ a.T
        if clip_norm:
            torch.nn.utils.clip_grad_norm_([w], clip_norm)
        optimizer.step()
    return w.detach()


def trained(out, **optim):
    keys = {"algo": "td", "env": "baird", "updates": "expected", "out": out, "eval_every": 4}
    torchtd.run(**keys, optim={"lr": SIZES} | optim, steps=STEPS // 2)
    result = torchtd.run(**keys, optim={"lr": SIZES} | optim, steps=STEPS)
    return [result.agent(i).network.weight for i in range(len(SIZES))]


STOCK = [
    x
    for x in vars(torch.optim).values()
    if isinstance(x, type) and x.__name__ not in ("Optimizer", "LBFGS", "SparseAdam")
]


@pytest.mark.parametrize(
    "kind",
    [*STOCK, own_parts.Counting, own_parts.Lookahead, own_parts.Restarting],
    ids=lambda x: x.__name__,
)
def test_any_optimizer_takes_the_steps_of_a_plain_loop_even_when_resumed(kind, tmp_path):
    for found, lr in zip(trained(tmp_path, _target_=kind), SIZES, strict=True):
        expected = plain_loop(lambda weights, lr=lr: kind(weights, lr=lr))
        rtol = 4e-3 if kind is torch.optim.Muon else 1e-6  # It works in bfloat16.
        torch.testing.assert_close(found, expected, rtol=rtol, atol=1e-7)


def test_clipping_is_torchs(tmp_path):
    for found, lr in zip(trained(tmp_path, clip_norm=0.5), SIZES, strict=True):
        unclipped, clipped = (
            plain_loop(lambda w, lr=lr: torch.optim.SGD(w, lr=lr), most) for most in (None, 0.5)
        )
        torch.testing.assert_close(found, clipped)
        assert not torch.allclose(clipped, unclipped)


def test_an_optimizer_that_cannot_be_traced_runs_eagerly_and_says_so(train, caplog):
    result = train("optim=custom optim._target_=own_parts.Counting steps=3 num_seeds=2", None)
    assert result.summary["engine"] == "eager"
    assert "Training run by run" in caplog.text
    assert "own_parts.py, line" in caplog.text


@pytest.mark.parametrize("streams", [1, 3])
def test_obgd_bounds_its_step_by_the_errors_and_the_traces(streams):
    rng, lam, lr, kappa = np.random.default_rng(0), 0.8, 0.08, 2
    w, z, bounded = rng.normal(size=D), np.zeros((streams, D)), set()
    value = linear(w)
    td = Online(SemiGradient(value), trace=Trace(lam))
    optimizer = ObGD(value.parameters(), lr, kappa)
    for steps in zip(*(stream(rng, 30) for _ in range(streams)), strict=True):
        moves, reaches = [], []
        for i, s in enumerate(steps):
            delta = s.reward + s.discount * w @ s.x2 - w @ s.x
            z[i] = s.rho * (z[i] * (not s.first) + s.x)
            reaches.append(lr * kappa * max(abs(delta), 1) * abs(z[i]).sum())
            moves.append(lr * delta * z[i])
            z[i] *= s.discount * lam
        bounded.add(np.mean(reaches) > 1)
        w, batch = w + np.mean(moves, 0) / max(1, np.mean(reaches)), as_batch(steps)
        optimizer.zero_grad()
        td(batch).backward()
        optimizer.step(td_error=td.td_error(batch), traces=td.traces)
        np.testing.assert_allclose(value.weight.detach()[0], w, atol=1e-12)
    assert bounded == {True, False}


def test_in_the_trainer_obgd_is_sgd_until_its_bound_binds(train):
    words = "algo=td env=boyan algo.lam=0.8 steps=30 dtype=float64"
    sgd, obgd = (train(f"{words} optim={x} optim.lr=[0.001,50]") for x in ("sgd", "obgd"))
    torch.testing.assert_close(sgd.weights[0], obgd.weights[0])
    assert [x.summary["settings"][1]["diverged"] for x in (sgd, obgd)] == [1, 0]


def test_peak_scaling_divides_by_the_decayed_maximum():
    w, gradients = torch.zeros(3, dtype=torch.float64), np.random.default_rng(0).normal(size=(9, 3))
    optimizer, expected = PeakScaled([w], lr=0.1, decay=0.8, eps=0.01), 0
    for t, g in enumerate(gradients):
        assert optimizer.step(lambda g=g: setattr(w, "grad", torch.tensor(g)) or 7) == 7
        peak = np.max([0.8 ** (t - k) * abs(gradients[k]) for k in range(t + 1)], 0)
        expected -= 0.1 * g / (peak + 0.01)
    assert w.tolist() == pytest.approx(expected)
