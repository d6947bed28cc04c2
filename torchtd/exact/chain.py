"""What an MDP's two policies imply, before any features come in."""

from functools import cached_property

import numpy as np
from scipy import sparse

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.exact.markov import Matrix, closed_classes, discounted_sum, long_run_shares
from torchtd.exact.mdp import MDP


class Chain:
    """The true values and state weightings that follow from an MDP and its two policies.

    An *outcome* is one possible step: a state, an action, a next state and a reward. Arrays that
    are "per outcome" have one entry for each entry of `outcomes`.

    Args:
        mdp: the problem. Its features are not used.

    Attributes:
        mdp: the problem.
        outcomes: the MDP's outcomes, without those of actions that the behaviour policy never
            takes.
        prob: each outcome's probability in its state, under the behaviour policy.
        target_prob: π(A|S) for each outcome's action.
        rho: each outcome's importance ratio.
        discount: each outcome's γ′, which is 0 if it terminates.
        carry: each outcome's discount on what a trace carries to the next step. It is γ′, but 0
            after a truncation too.
        differential: whether γ is 1 and nothing terminates. Values then sum each reward less the
            target policy's average reward, and are defined up to a constant.
    """

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        o = mdp.outcomes
        self.outcomes = o = o.take(mdp.behavior[o.state, o.action] > 0)
        b, self.target_prob = mdp.behavior[o.state, o.action], mdp.target[o.state, o.action]
        self.prob, self.rho = b * o.prob, self.target_prob / b
        self.discount = mdp.gamma * ~o.terminal
        self.carry = self.discount * ~o.truncated
        self.differential = mdp.gamma == 1 and not o.terminal.any()

    def mean(self, quantity: Array) -> Array:
        """E_b[quantity | S] for a quantity given per outcome, `[states]`."""
        return np.bincount(self.outcomes.state, self.prob * quantity, self.mdp.num_states)

    def matrix(self, factor: Array) -> Matrix:
        """E_b[factor · 1(S′ = s′) | S = s], sparse, for a factor given per outcome."""
        o, count = self.outcomes, self.mdp.num_states
        matrix = sparse.csr_array((self.prob * factor, (o.state, o.next_state)), (count, count))
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def transitions(self) -> Matrix:
        """γP_π, with nothing for the transitions that terminate."""
        return self.matrix(self.rho * self.discount)

    @cached_property
    def average_reward(self) -> float:
        """The target policy's reward per step where values are differential, else 0."""
        if not self.differential:
            return 0.0
        return float(self._target_shares @ self.mean(self.rho * self.outcomes.reward))

    @cached_property
    def rewards(self) -> Array:
        """r_π, the target policy's expected reward in each state, less `average_reward`."""
        return self.mean(self.rho * self.outcomes.reward) - self.average_reward

    @cached_property
    def values(self) -> Array:
        """v_π, `[states]`. Differential values have mean zero under the target policy."""
        if self.differential:
            home = self._target_shares == self._target_shares.max()
            away = sparse.diags_array(1.0 - (home & (home.cumsum() == 1)))
            values = discounted_sum(self.transitions @ away, self.rewards)
            return values - float(self._target_shares @ values)
        if self.mdp.gamma == 1:
            ends = self.mean(self.rho * self.outcomes.terminal) > 0
            for states in closed_classes(self.transitions):
                if not ends[states].any():
                    raise InputError(
                        f"gamma is 1, but from state {self.mdp.state_names[states[0]]} the "
                        "target policy never terminates, so its value is undefined"
                    )
        return discounted_sum(self.transitions, self.rewards)

    @cached_property
    def return_variance(self) -> Array:
        """The variance of the return from each state, under the target policy."""
        if self.differential:
            raise InputError("with gamma 1 and no termination, returns have no finite variance")
        o, v = self.outcomes, self.values
        surprise = o.reward + self.discount * v[o.next_state] - v[o.state]
        return discounted_sum(
            self.matrix(self.rho * self.discount**2), self.mean(self.rho * surprise**2)
        )

    @cached_property
    def stationary(self) -> Array:
        """d_b, the share of steps that the behaviour policy spends in each state."""
        ends = self.outcomes.terminal | self.outcomes.truncated
        # Restarts pass through one extra state, which keeps the matrix sparse.
        out, back = map(sparse.csr_array, (self.mean(ends)[:, None], self.mdp.start[None]))
        chain = sparse.block_array([[self.matrix(~ends), out], [back, None]], format="csr")
        shares = long_run_shares(chain, np.append(self.mdp.start, 0))[:-1]
        return shares / float(shares.sum())

    @property
    def weighting(self) -> Array:
        """The objectives' state weighting D. It is d_b, unless the MDP has one of its own."""
        return self.stationary if self.mdp.weighting is None else self.mdp.weighting

    def emphatic(
        self, lam: float = 0.0, beta: float | None = None, rho: Array | None = None, steps: int = 0
    ) -> Array:
        """The state weighting of ETD(λ, β), m = d_b·E[M | S], `[states]`. M is the emphasis.

        Args:
            lam: λ.
            beta: β, the decay of the follow-on trace, if it is not γ.
            rho: ratios per outcome to use in place of the true ones, such as clipped ratios.
            steps: how many earlier steps the follow-on trace is built from, or 0 for all.
        """
        if not (0 <= lam <= 1 and 0 <= (beta or 0) <= 1):
            raise InputError("lam and beta must lie in [0, 1]")
        decay = self.carry if beta is None else beta * np.sign(self.carry)
        if self.differential and beta in (None, 1) and not steps:
            raise InputError("with gamma 1 and no termination, emphasis needs a decay β below 1")
        interest = self.stationary * self.mdp.interest
        back = self.matrix((self.rho if rho is None else rho) * decay).T
        follow_on = interest if steps else discounted_sum(back, interest)
        for _ in range(steps):
            follow_on = interest + back @ follow_on
        return lam * interest + (1 - lam) * follow_on

    @cached_property
    def _target_shares(self) -> Array:
        """The long-run share of steps in each state under the target policy."""
        classes = closed_classes(self.transitions)
        if len(classes) > 1:
            a, b = (self.mdp.state_names[states[0]] for states in classes[:2])
            raise InputError(
                f"under the target policy states {a} and {b} never reach each other, "
                "so there is no single average reward"
            )
        return long_run_shares(self.transitions, self.mdp.start)
