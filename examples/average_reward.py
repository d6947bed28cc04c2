"""Differential Sarsa(λ) in an ordinary loop over a Gymnasium environment."""

import gymnasium as gym
import torch

from torchtd import Transition
from torchtd.losses import AverageReward, Online, Sarsa, SemiGradient, Trace
from torchtd.nets import SparseLinear
from torchtd.policies import epsilon_greedy

torch.manual_seed(0)
env = gym.make("torchtd.envs.registered:torchtd/AccessControl-v0")
q = SparseLinear(env.observation_space.n, env.action_space.n)
loss = Online(SemiGradient(q, target=Sarsa()), trace=Trace(0.5), average_reward=AverageReward(0.01))
optimizer = torch.optim.SGD(loss.parameters(), lr=0.05)


def choose(obs):
    return torch.multinomial(epsilon_greedy(q(obs).detach(), 0.1), 1)[0]


obs = torch.tensor([[env.reset(seed=0)[0]]])
action = choose(obs)
for _ in range(2000):
    state, reward, *_ = env.step(action.item())
    next_obs = torch.tensor([[state]])
    next_action = choose(next_obs)
    batch = Transition(
        obs, torch.tensor([reward]), torch.ones(1), next_obs, action=action, next_action=next_action
    )
    optimizer.zero_grad()
    loss(batch).backward()
    optimizer.step()
    obs, action = next_obs, next_action

print(f"estimated reward per step: {loss.state['average_reward']:.2f}")
