"""True online TD(λ) and Sarsa(λ), against the online λ-return algorithm (book, section 12.4)."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from linear_updates import D, as_batch, linear, stream

from torchtd.losses import Sarsa, TrueOnlineTD


def online_lambda_return(w, steps, lam, lr):
    """The weights after each step. Every step redoes all the episode's updates so far, towards
    λ-returns that are cut off at that step."""
    for s in steps:
        if s.first:
            start, episode, bootstraps = w, [], []
        episode.append(s)
        bootstraps.append(w @ s.x2)
        returns, g = [], bootstraps[-1]
        for past, value in zip(episode[::-1], bootstraps[::-1], strict=True):
            g = past.reward + past.discount * ((1 - lam) * value + lam * g)
            returns.insert(0, g)
        w = start
        for past, g in zip(episode, returns, strict=True):
            w = w + lr * (g - w @ past.x) * past.x
        yield w


@pytest.mark.parametrize("actions", [1, 3])
@given(seed=st.integers(0, 999), lam=st.floats(0, 1), lr=st.just(0) | st.floats(1e-6, 0.3))
def test_the_weights_are_equal_after_every_step(actions, seed, lam, lr):
    rng = np.random.default_rng(seed)
    steps, w = stream(rng, 20), rng.normal(size=(actions, D))
    loss = TrueOnlineTD(linear(w), lam, lr, target=Sarsa() if actions > 1 else None)
    optimizer = torch.optim.SGD(loss.param_groups(lr))
    taken, batches = torch.tensor(rng.integers(actions, size=21)), []
    for i, s in enumerate(steps):
        batch = as_batch([s])._replace(rho=None)
        batches.append(batch._replace(action=taken[[i]], next_action=taken[[i + 1]]))
        s.x, s.x2 = (np.kron(np.eye(actions)[taken[i + j]], x) for j, x in enumerate((s.x, s.x2)))
    expected = online_lambda_return(w.ravel(), steps, lam, lr)
    for batch, weights in zip(batches, expected, strict=True):
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()
        np.testing.assert_allclose(loss.value.weight.detach().ravel(), weights, atol=1e-8)


def test_off_policy_it_is_td_at_lambda_zero_and_learns_the_targets_values(train):
    words = "env=random_walk optim.lr=0.1 dtype=float64 steps=400 num_seeds=8"
    true = train(f"algo=true_online_td algo.lam=[0,0.8] {words}")
    torch.testing.assert_close(true.weights[0], train(f"algo=td {words}").weights[0])
    assert true.final("rmsve")[1].mean() < 0.2
