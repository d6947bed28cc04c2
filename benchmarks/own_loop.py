"""A loss in the user's own loop, forward and backward, beside the same mathematics written bare."""

import copy
import timeit

import torch
from torch import nn

from torchtd import Transition
from torchtd.losses import TDC, TDRC, Greedy, SemiGradient
from torchtd.nets import MLP, AuxHead


def td(x, x2, r, g, a, rho):
    value = nn.Linear(x.shape[1], 1, bias=False)

    def bare():
        with torch.no_grad():
            target = r + g * value(x2)[:, 0]
        return (0.5 * rho * (target - value(x)[:, 0]).square()).mean()

    loss = SemiGradient(value)
    return value, bare, lambda: loss(Transition(x, r, g, x2, rho))


def tdc(x, x2, r, g, a, rho):
    value, aux = (nn.Linear(x.shape[1], 1, bias=False) for _ in range(2))

    def bare():
        v, onward, h = value(x)[:, 0], g * value(x2)[:, 0], aux(x)[:, 0]
        delta = (r + onward - v).detach()
        return (rho * (h.detach() * onward - delta * v) + 0.5 * (rho * delta - h).square()).mean()

    loss = TDC(value, aux)
    return value, bare, lambda: loss(Transition(x, r, g, x2, rho))


def dqn(x, x2, r, g, a, rho):
    value = MLP(x.shape[1], 2)
    frozen = copy.deepcopy(value)

    def bare():
        with torch.no_grad():
            target = r + g * frozen(x2).amax(1)
        return (0.5 * (target - value(x).gather(1, a[:, None])[:, 0]).square()).mean()

    loss = SemiGradient(value, target=Greedy(), target_network=frozen)
    return value, bare, lambda: loss(Transition(x, r, g, x2, action=a))


def qrc(x, x2, r, g, a, rho):
    value, aux = MLP(x.shape[1], 2), AuxHead(64, 2)

    def bare():
        q, hidden = value.forward_with_hidden(x)
        q, h = (y.gather(1, a[:, None])[:, 0] for y in (q, aux(hidden.detach())))
        onward = g * value(x2).amax(1)
        delta = (r + onward - q).detach()
        rows = h.detach() * onward - delta * q + 0.5 * (delta - h).square()
        return rows.mean() + 0.5 * aux.weight.square().sum()

    loss = TDRC(value, aux, target=Greedy())
    return value, bare, lambda: loss(Transition(x, r, g, x2, action=a))


def ratio(case, rows):
    x, x2 = torch.randn(2, rows, 8)
    r, g, rho = torch.rand(3, rows)
    value, *forms = case(x, x2, r, g, torch.randint(2, (rows,)), rho)
    torch.testing.assert_close(*(torch.autograd.grad(f(), [*value.parameters()]) for f in forms))
    times = [
        [timeit.timeit(lambda f=f: f().backward(), number=30) for f in forms] for _ in range(40)
    ]
    bare, ours = map(min, zip(*times, strict=True))
    return ours / bare


if __name__ == "__main__":
    torch.set_num_threads(1)
    for case in (td, tdc, dqn, qrc):
        figures = (f"{ratio(case, rows):.2f}× at batch {rows}" for rows in (1, 32, 1024))
        print(f"{case.__name__}, in an eager loop:", ", ".join(figures))
