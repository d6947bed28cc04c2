"""Maei's exact rules follow the gradient of the projected Bellman error."""

import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from torchtd import Transition
from torchtd.envs.benchmarks import random_mdp
from torchtd.exact import Chain
from torchtd.losses import GTD2, TDC
from torchtd.nets import MLP, Tangent


@pytest.mark.parametrize("curvature", [True, False])
@pytest.mark.parametrize("rule", [TDC, GTD2])
def test_expected_update_is_minus_half_the_gradient_of_pbe(float64, rule, curvature):
    chain = Chain(random_mdp(states=30, num_features=2))
    x, d = 3 * torch.tensor(chain.mdp.features), torch.tensor(chain.stationary)
    value = MLP(2, hidden=[2], activation="tanh")
    weights = list(value.parameters())
    assert len(parameters_to_vector(weights)) == 9

    def gradient(y, **options):
        return torch.cat([g.flatten() for g in torch.autograd.grad(y, weights, **options)])

    v = value(x)[:, 0]
    phi = torch.stack([gradient(each, create_graph=True) for each in v])
    error = torch.tensor(chain.rewards) + torch.tensor(chain.transitions.toarray()) @ v - v
    b = phi.T @ (d * error)
    h = torch.linalg.solve(phi.T @ (d[:, None] * phi), b)
    descent = -0.5 * gradient(b @ h)

    aux, o = Tangent(value, curvature), chain.outcomes
    vector_to_parameters(h.detach(), aux.parameters())
    weight = len(o.state) * d[o.state] * torch.tensor(chain.prob)
    reward, discount, rho = map(torch.tensor, (o.reward, chain.discount, chain.rho))
    rule(value, aux)(
        Transition(x[o.state], reward, discount, x[o.next_state], rho, weight=weight)
    ).backward()
    update = -parameters_to_vector(p.grad for p in weights)
    mismatch = (update - descent).norm() / descent.norm()
    assert mismatch < 1e-7 if curvature else mismatch > 0.1
    assert parameters_to_vector(p.grad for p in aux.parameters()).abs().max() < 1e-9
