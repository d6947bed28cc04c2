"""Logs of a small random episodic MDP whose value is known."""

import numpy as np

from torchtd.exact import MDP, Chain

_rng = np.random.default_rng(7)
TRANSITIONS, REWARDS = _rng.dirichlet([2, 2, 2, 3], (4, 2)), _rng.normal(1, 1, (4, 2, 4))
TARGET = np.array([[0.8, 0.2], [0.3, 0.7], [0.6, 0.4]])
_mdp = MDP.from_arrays(TRANSITIONS, REWARDS, terminal=[3], gamma=0.9, target=[*TARGET, [1, 0]])
EXACT = Chain(_mdp).values[:3].mean()


def simulate(episodes, seed):
    """Under a uniform behaviour policy, with the episodes' rows interleaved."""
    rng, rows = np.random.default_rng(seed), []
    episode, state = np.arange(episodes), rng.integers(3, size=episodes)
    while len(episode):
        action = rng.integers(2, size=len(state))
        after = (rng.random((len(state), 1)) > TRANSITIONS[state, action].cumsum(1)).sum(1)
        rows.append(
            (episode, 0 * episode + len(rows), state, action, REWARDS[state, action, after])
        )
        episode, state = episode[after < 3], after[after < 3]
    names = ("episode", "step", "obs", "action", "reward")
    log = dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))
    log["behavior_prob"] = np.full(len(log["obs"]), 0.5)
    return log | {f"target_prob_{a}": TARGET[log["obs"], a] for a in range(2)}


def as_d4rl(log):
    """A frame of steps as the arrays of a D4RL dataset."""
    return {
        "observations": log["obs"].to_numpy()[:, None],
        "actions": log["action"].to_numpy()[:, None],
        "rewards": log["reward"].to_numpy(),
        "terminals": log["terminated"].to_numpy(),
        "timeouts": np.zeros(len(log), bool),
        "infos/action_log_probs": np.log(log["behavior_prob"].to_numpy()),
        "target_prob": log.select("target_prob_0", "target_prob_1").to_numpy(),
    }
