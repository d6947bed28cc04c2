"""Optimal values, and what a policy earns in the long run."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.exact.chain import Chain
from torchtd.exact.markov import Matrix, closed_classes, discounted_sum
from torchtd.exact.mdp import MDP

_MAX_SWEEPS, _MAX_ITERATIONS = 200_000, 300


def optimal_action_values(mdp: MDP) -> Array:
    """q*, `[states, actions]`, by value iteration; −∞ for an action that is not offered.

    With γ = 1 and no termination the values are differential, with the first state's at 0.
    """
    rewards, transitions = _model(mdp)
    differential = Chain(mdp).differential
    v = np.zeros(mdp.num_states)
    for _ in range(_MAX_SWEEPS):
        backup = (rewards + mdp.gamma * (transitions @ v)).reshape(mdp.offered.shape)
        q = np.where(mdp.offered, backup, -np.inf)
        if differential:
            q -= q[0].max()
        change = q.max(1) - v
        if abs(change).max() <= 1e-13 * max(abs(v).max(), 1):
            return q
        v += change / 2 if differential else change  # Half steps settle on periodic chains too.
    raise InputError(f"value iteration does not settle with gamma {mdp.gamma}: lower it")


def policy_action_values(mdp: MDP, policy: Callable[[Array], Array], first: Array) -> Array:
    """Find a q that equals the action values of `policy(q)`, by policy iteration from `first`.

    This is what on-policy control should learn. The result is all NaN if none is found: either the
    policy never ends an undiscounted episode, or the iteration does not settle.
    """
    rewards, transitions = _model(mdp)
    q, pairs = first, np.arange(first.size)
    terminal = np.bincount(
        mdp.outcomes.state * mdp.num_actions + mdp.outcomes.action,
        mdp.outcomes.prob * mdp.outcomes.terminal,
        first.size,
    )
    for iteration in range(_MAX_ITERATIONS):
        choosing = sparse.csr_array((policy(q).ravel(), (pairs // mdp.num_actions, pairs)))
        onward = choosing @ transitions
        onward.eliminate_zeros()
        ends = choosing @ terminal > 0
        if mdp.gamma == 1 and not all(ends[states].any() for states in closed_classes(onward)):
            break
        v = discounted_sum(mdp.gamma * onward, choosing @ rewards)
        change = (rewards + mdp.gamma * (transitions @ v)).reshape(q.shape) - q
        if abs(change).max() <= 1e-9 * abs(q).max():
            return np.asarray(q + change)
        q = q + change * (1 if iteration < 30 else 0.25)  # Full steps can cycle under a softmax.
    return np.full_like(first, np.nan)


def expected_return(mdp: MDP, policies: Array, steps: int, gamma: float = 1.0) -> Array:
    """Each policy's expected return from the start distribution, `[...]`.

    Args:
        mdp: the problem.
        policies: the probabilities of the actions, `[..., states, actions]`.
        steps: the number of steps after which an episode is cut short.
        gamma: the discount of the return. The MDP's own is not used.
    """
    rewards, transitions = _model(mdp)
    pi = policies.reshape(-1, *mdp.behavior.shape).transpose(1, 2, 0).copy()
    v = np.zeros((mdp.num_states, pi.shape[2]))
    for _ in range(steps):
        v = (pi * (rewards[:, None] + transitions @ (gamma * v)).reshape(pi.shape)).sum(1)
    return np.asarray(mdp.start @ v).reshape(policies.shape[:-2])


def gain(mdp: MDP, policies: Array) -> Array:
    """Each policy's long-run reward per step on a continuing task, `[...]`.

    It is computed as the limit of (1 − γ)v as γ nears 1, which holds for any chain. The result is
    good to six digits.

    Args:
        mdp: the problem.
        policies: the probabilities of the actions, `[..., states, actions]`.
    """
    rewards, transitions = _model(mdp)
    by_action = transitions.toarray().reshape(*mdp.behavior.shape, -1)
    p = np.einsum("...sa,sat->...st", policies, by_action)
    r = (policies * rewards.reshape(mdp.behavior.shape)).sum(-1)
    both = np.stack([r, np.ones_like(r)], -1)
    totals = mdp.start @ np.linalg.solve(np.eye(mdp.num_states) - (1 - 1e-10) * p, both)
    return np.asarray(totals[..., 0] / totals[..., 1])


def _model(mdp: MDP) -> tuple[Array, Matrix]:
    """The expected rewards, `[pairs]`, and the sparse transition matrix, `[pairs, states]`.

    There is one row for each pair of a state and an action. Terminating transitions are left out of
    the matrix.
    """
    o, pairs = mdp.outcomes, mdp.behavior.size
    pair = o.state * mdp.num_actions + o.action
    onward = (o.prob * ~o.terminal, (pair, o.next_state))
    rewards = np.bincount(pair, o.prob * o.reward, pairs)
    return rewards, sparse.csr_array(onward, (pairs, mdp.num_states))
