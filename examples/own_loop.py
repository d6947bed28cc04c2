"""Stateless and stateful losses in an ordinary PyTorch loop, on Baird's counterexample."""

import torch
from torch import nn

from torchtd import Transition
from torchtd.envs.counterexamples import baird
from torchtd.exact import Analysis
from torchtd.losses import TDC, TDRC, Emphasis, Online, SemiGradient, Trace

mdp = baird()
features = torch.tensor(mdp.features, dtype=torch.float32)


def linear(weights):
    layer = nn.Linear(8, 1, bias=False)
    layer.weight.data[0] = torch.as_tensor(weights)
    return layer


def train(loss, streams=32, steps=1000):
    """Every row of the batch is an environment of its own."""
    optimizer = torch.optim.SGD(loss.param_groups(lr=0.005, aux_lr_ratio=10))
    state = torch.randint(7, (streams,))
    for _ in range(steps):
        solid = torch.rand(streams) < 1 / 7
        next_state = torch.where(solid, 6, torch.randint(6, (streams,)))
        batch = Transition(
            obs=features[state],
            reward=torch.zeros(streams),
            discount=torch.full((streams,), 0.99),
            next_obs=features[next_state],
            rho=7.0 * solid,
        )
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()
        state = next_state


torch.manual_seed(0)
methods = {
    "TD": lambda v, h: SemiGradient(v),
    "TDC": TDC,
    # A method with memory is the same loss inside Online. The loop does not change.
    "TDRC(0.1)": lambda v, h: Online(TDRC(v, h), trace=Trace(0.1)),
    "emphatic TDC": lambda v, h: Online(TDC(v, h), emphasis=Emphasis(beta=0.1)),
}
errors = {}
for name, make in methods.items():
    value = linear(mdp.initial_weights)
    train(make(value, linear(torch.zeros(8))))
    errors[name] = Analysis(mdp).objective("pbe", value.weight.detach()[0].numpy()) ** 0.5
    print(f"{name:13} RMSPBE {errors[name]:.3f}")
