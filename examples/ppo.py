"""PPO (Schulman et al. 2017) on a Gymnasium vector environment, with TDRC(λ) as its critic."""

import gymnasium as gym
import numpy as np
import torch
from torch.distributions import Categorical

from torchtd import Transition
from torchtd.losses import TDRC, Trace, Trajectories
from torchtd.nets import MLP, AuxHead

ENVS, STEPS, GAMMA = 16, 32, 0.98


def collect(envs, obs, first, actor):
    """A batch `[STEPS, ENVS]`, the observations to go on from, and which of them begin episodes."""
    steps = []
    for _ in range(STEPS):
        with torch.no_grad():
            policy = Categorical(logits=actor(obs))
            action = policy.sample()
        onward, reward, terminated, truncated, info = envs.step(action.numpy())
        ended, reached = terminated | truncated, onward.copy()
        if ended.any():  # A time limit bootstraps from the episode's own last observation.
            reached[ended] = np.stack(info["final_obs"][ended])
        outcome = (torch.tensor(x).float() for x in (reward, GAMMA * ~terminated, reached))
        prob = policy.log_prob(action).exp()
        steps.append(Transition(obs, *outcome, action=action, behavior_prob=prob, first=first))
        obs, first = torch.tensor(onward), torch.tensor(ended)
    fields = {name: torch.stack([getattr(x, name) for x in steps]) for name in steps[0].tensors()}
    return Transition(**fields), obs, first


def train(rollouts=120, seed=0):
    """Returns the return of each episode."""
    torch.manual_seed(seed)
    # By default Gymnasium spends a step on each reset, and that step is not a transition.
    autoreset = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    wrappers = [gym.wrappers.RecordEpisodeStatistics]
    envs = gym.make_vec("CartPole-v1", ENVS, "sync", autoreset, wrappers)
    actor, value = MLP(4, num_outputs=2, activation="tanh"), MLP(4)
    critic = Trajectories(TDRC(value, AuxHead(value.hidden_size)), trace=Trace(0.9))
    optimizer = torch.optim.Adam([*critic.param_groups(3e-3), {"params": actor.parameters()}], 1e-3)

    obs, first, returns = torch.tensor(envs.reset(seed=seed)[0]), torch.ones(ENVS).bool(), []
    for _ in range(rollouts):
        batch, obs, first = collect(envs, obs, first, actor)
        with torch.no_grad():
            advantage = critic.returns(batch) - value(batch.obs.flatten(0, 1)).view(STEPS, ENVS)
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        for _ in range(4):
            for some in torch.randperm(ENVS).chunk(2):  # The critic needs whole trajectories.
                part, gain = batch.map(lambda x, some=some: x[:, some]), advantage[:, some]
                policy = Categorical(logits=actor(part.obs.flatten(0, 1)).view(STEPS, -1, 2))
                ratio = policy.log_prob(part.action).exp() / part.behavior_prob
                objective = torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
                optimizer.zero_grad()
                (critic(part) - objective).backward()
                optimizer.step()
        for queue in envs.get_attr("return_queue"):
            returns += queue
            queue.clear()
    return returns


if __name__ == "__main__":
    print(f"Mean return of the last 20 episodes: {np.mean(train()[-20:]):.0f}")
