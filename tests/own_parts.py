"""Parts as users write them, sound and faulty."""

import copy
import math
import random

import numpy as np
import torch
from torch import nn

import torchtd
from torchtd.exact import MDP
from torchtd.losses import TDC, Loss


class Mixed(Loss):
    def __init__(self, value, mix: float | torch.Tensor = 0.5, **options):
        super().__init__(value, **options)
        self.mix = mix

    def surrogate(self, batch, eligibility):
        target = batch.reward + self.bootstrap(batch)
        target = self.mix * target + (1 - self.mix) * target.detach()
        error = 0.5 * (target - self.predict(batch.obs, batch.action)).square()
        return error if self.target.ratio(batch) is None else batch.rho * error


class Plain(Loss):
    """With no annotation and no `**options`, as the docs of 0.1.0 allowed."""

    def __init__(self, value, scale=1.0):
        super().__init__(value)
        self.scale = scale

    def surrogate(self, batch, eligibility):
        delta = (batch.reward + self.bootstrap(batch)).detach() - self.predict(batch.obs)
        return self.scale * batch.rho * 0.5 * delta**2


class Annealed(Plain):
    """It keeps a Python counter, a plain tensor and a buffer that changes in place."""

    def __init__(self, value):
        super().__init__(value)
        self.count, self.size = 0, torch.ones(())
        self.register_buffer("mean", torch.zeros(()))

    def surrogate(self, batch, eligibility):
        self.count += 1
        self.mean.mul_(0.9).add_(0.1 * batch.reward.mean())
        self.size = 0.5 * self.size + 0.5 * (1 + batch.reward.abs().mean())
        centred = batch._replace(reward=batch.reward - self.mean)
        return super().surrogate(centred, None) / (self.size * self.count**0.5)


class Twin(Loss):
    """Two networks, each of which bootstraps from the other."""

    def __init__(self, value, other: nn.Module):
        super().__init__(value)
        self.other = other

    def surrogate(self, batch, eligibility):
        def error(one, another):
            target = batch.reward + batch.discount * another(batch.next_obs)[:, 0].detach()
            return 0.5 * batch.rho * (target - one(batch.obs)[:, 0]) ** 2

        return error(self.value, self.other) + error(self.other, self.value)


class RenamedTDC(TDC):
    pass


class ChangedTDC(TDC):
    def aux_loss(self, t):
        return 2 * super().aux_loss(t)


class Broadcasting(Plain):
    def surrogate(self, batch, eligibility):
        return (batch.reward - self.value(batch.obs)) ** 2


class Branching(Plain):
    def surrogate(self, batch, eligibility):
        if batch.reward.sum() > 0:
            return 2 * super().surrogate(batch, None)
        return super().surrogate(batch, None)


class Remembering(Plain):
    def __init__(self, value):
        super().__init__(value)
        self.rewards = [torch.ones(1)]

    def surrogate(self, batch, eligibility):
        self.rewards.append(batch.reward)
        return self.rewards[-2] * super().surrogate(batch, None)


class Jittery(Plain):
    def surrogate(self, batch, eligibility):
        return random.random() * (super().surrogate(batch, None) + self.predict(batch.obs))


class Counting(torch.optim.Optimizer):
    """It counts in Python, in its groups, and uses `math` and `.data`."""

    def __init__(self, params, lr=0.1, power=0.5):
        super().__init__(params, {"lr": lr, "power": power, "steps": 0})

    def step(self, closure=None):
        for group in self.param_groups:
            group["steps"] += 1
            for w in group["params"]:
                w.data -= group["lr"] / math.pow(group["steps"], group["power"]) * w.grad


class Ledge(torchtd.Task):
    """Its state is a tree with whole numbers in it, which it changes in place."""

    spaces = torchtd.Spaces(2, [-1.0, 0], [1.0, 4])
    reset_draws, step_draws, gamma, time_limit = 1, 1, 0.9, 7

    def __init__(self, wind: float | torch.Tensor = 0.1, pay=1.0):
        self.wind, self.pay = wind, pay

    def reset(self, uniform):
        return {"x": uniform[0] - 0.5, "pushes": (torch.tensor(0),)}

    def step(self, state, action, uniform):
        x = state["x"] + 0.3 * (2 * action - 1) + self.wind * uniform[0]
        state.update(x=x, pushes=(state["pushes"][0] + action,))
        return state, self.pay * x, x.abs() > 1

    def observe(self, state):
        return torch.stack([state["x"], state["pushes"][0].to(state["x"].dtype)])


class Stateful(Ledge):
    time = 0

    def step(self, state, action, uniform):
        self.time += 1
        return super().step(state, action, uniform)


class NumpyNoise(Ledge):
    def step(self, state, action, uniform):
        return super().step(state, action, uniform + np.random.rand())


def ring(states: int = 4, gamma=0.8):
    forward = np.roll(np.eye(states), 1, axis=1)
    moves = np.stack([forward, forward.T], axis=1)
    return MDP.from_arrays(moves, np.eye(states, 2), gamma=gamma, target=[0.7, 0.3])


class Waves(nn.Module):
    def __init__(self, obs_shape, count: int = 3):
        super().__init__()
        self.mix = torch.randn(*obs_shape, count)

    def forward(self, obs):
        return torch.cos(obs @ self.mix)


class FirstValue(torchtd.Metric):
    label, better = "v(0)", "higher"

    def __call__(self, run):
        return run.values([[0]])[0]


class EveryValue(torchtd.Metric):
    def __call__(self, run):
        return run.values([[0], [1]])


class Tracker:
    def __init__(self):
        self.mean = 0.0


class Scattered(Plain):
    """Its state lies in a helper and a list, and part of it changes only now and then."""

    def __init__(self, value):
        super().__init__(value)
        self.tracker, self.recent, self.count, self.log = Tracker(), [torch.zeros(4)], 0, []
        self.offset = nn.Parameter(torch.zeros(()))

    def surrogate(self, batch, eligibility):
        self.tracker.mean = 0.9 * self.tracker.mean + 0.1 * batch.reward.mean()
        self.recent[0][self.count % 4] = batch.reward[0]
        self.count += 1
        self.log.append(self.count)
        if self.count % 7 == 0:
            self.scale *= 0.5
        reward = batch.reward - self.tracker.mean + self.recent[0].mean()
        error = super().surrogate(batch._replace(reward=reward), None)
        return error + self.offset * (1 + error) if self.count > 3 else error


class Slow(Loss):
    """It bootstraps from a frozen copy that trails the weights."""

    def __init__(self, value):
        super().__init__(value)
        self.slow = copy.deepcopy(value).requires_grad_(False)

    def surrogate(self, batch, eligibility):
        self.slow.weight.lerp_(self.value.weight.detach(), 0.2)
        target = batch.reward + batch.discount * self.slow(batch.next_obs)[:, 0]
        return 0.5 * (target - self.predict(batch.obs)) ** 2


class InNumpy(Plain):
    def __init__(self, value):
        super().__init__(value)
        self.count = np.zeros(1)

    def surrogate(self, batch, eligibility):
        self.count += 1
        return super().surrogate(batch, None) / float(self.count[0])


class Lookahead(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr, "count": 0})
        self.pull = 1

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        group["count"] = (group["count"] + 1) % 5
        for w in group["params"]:
            slow = self.state[w].setdefault("slow", w.clone())
            w.sub_(group["lr"] * self.pull * w.grad)
            if not group["count"]:
                w.copy_(slow.lerp_(w, 0.5))
                self.pull *= 0.5


class Restarting(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for w in self.param_groups[0]["params"]:
            step = self.state[w].get("step", w.new_zeros(()))
            self.state[w]["step"] = step = torch.where(step >= 5, 1, step + 1)
            w.sub_(self.param_groups[0]["lr"] / step * w.grad)


class Tiring(Ledge):
    def step(self, state, action, uniform):
        if state["pushes"][0] > 3:
            self.tire()
        return super().step(state, action, uniform)

    def tire(self):
        self.pay /= 2


class Wind(torchtd.Metric):
    def __call__(self, run):
        return run.problem.task.wind


class Scaled(nn.Module):
    def __init__(self, by):
        super().__init__()
        self.by = by

    def forward(self, obs):
        return self.by * obs
