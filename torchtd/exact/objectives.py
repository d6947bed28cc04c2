"""The error measures of Sutton & Barto's chapter 11, each as a sum of squares."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchtd.arrays import Array
from torchtd.exact.chain import Chain
from torchtd.exact.markov import Matrix

RANK_TOLERANCE = 1e-10


class Squares(NamedTuple):
    """An objective of d linear weights w, stored as the sum of squares ‖factor @ (w, 1)‖².

    Evaluating it takes about d² operations, however many states there are.

    Attributes:
        factor: a matrix with d + 1 columns, and at most as many rows.
    """

    factor: Array

    @classmethod
    def of(cls, slope: Array, offset: Array) -> "Squares":
        """The objective ‖slope @ w + offset‖², reduced to at most d + 1 rows."""
        return cls(_triangle(np.column_stack([slope, offset])))

    def __call__(self, weights: Array) -> Array:
        residual = weights @ self.factor[:, :-1].T + self.factor[:, -1]
        return np.asarray(np.einsum("...i,...i", residual, residual))

    def minimizer(self) -> Array:
        return np.linalg.lstsq(self.factor[:, :-1], -self.factor[:, -1], RANK_TOLERANCE)[0]


class Objectives:
    """The mean squared errors of a value function, under the chain's state weighting.

    They are the value error (VE), the Bellman error (BE), the projected Bellman error (PBE) and the
    TD error (TDE). Where values are differential, VE disregards a constant offset, and the others
    subtract the true average reward from each reward.

    Args:
        chain: the MDP and its policies.
    """

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.root = np.sqrt(chain.weighting)

    def of_values(self, values: Array) -> dict[str, Array]:
        """VE, BE and TDE for any values, `[runs, states]`."""
        quadratic, linear, constant = self._td_error
        tde = ((quadratic @ values.T).T * values).sum(1) + 2 * values @ linear + constant
        return {
            "ve": self.chain.weighting @ self._centred((values - self.chain.values).T) ** 2,
            "be": self._bellman_errors(values) ** 2 @ self.chain.weighting,
            "tde": tde.clip(0),
        }

    def projected(self, values: Array, jacobian: Array, groups: Array) -> Array:
        """A network's PBE, `[runs]`, with its gradients taken as the features to project onto.

        States with the same features have the same gradient, so they may be put in one *group*,
        which needs only one row of the Jacobian.

        Args:
            values: each state's value, `[runs, states]`.
            jacobian: the gradient of each group's value, `[runs, groups, parameters]`.
            groups: the index of each state's group, `[states]`.
        """
        members = sparse.csr_array((self.chain.weighting, (groups, np.arange(len(groups)))))
        root = np.sqrt(members.sum(1))
        error = (members @ self._bellman_errors(values).T).T / np.where(root > 0, root, 1)
        finite = np.isfinite(jacobian.sum((1, 2)) + error.sum(1))
        basis = root[:, None] * jacobian
        basis[~finite] = 0
        if basis.shape[2] > basis.shape[1]:
            basis = _triangle(basis.swapaxes(1, 2)).swapaxes(1, 2)
        along = np.einsum("rgk,rg->rk", span(basis), error)
        return np.where(finite, (along**2).sum(1), np.nan)

    def of_features(self, x: Array) -> dict[str, Squares]:
        """VE, BE, PBE and TDE, as functions of the weights on features `[states, d]`."""
        root, chain = self.root[:, None], self.chain
        slope, offset = root * (chain.transitions @ x - x), self.root * chain.rewards
        basis = span(root * x)
        quadratic, linear, constant = self._td_error
        side = x.T @ linear
        gram = np.block([[x.T @ (quadratic @ x), side[:, None]], [side, constant]])
        sizes, axes = np.linalg.eigh(gram)
        sizes[sizes < 1e-14 * sizes.max()] = 0
        return {
            "ve": Squares.of(root * self._centred(x), -self.root * self._centred(chain.values)),
            "pbe": Squares.of(basis.T @ slope, basis.T @ offset),
            "be": Squares.of(slope, offset),
            "tde": Squares(np.sqrt(sizes)[:, None] * axes.T),
        }

    def _centred(self, by_state: Array) -> Array:
        if not self.chain.differential:
            return by_state
        return np.asarray(by_state - self.chain.weighting @ by_state)

    def _bellman_errors(self, values: Array) -> Array:
        return np.asarray(self.chain.rewards + (self.chain.transitions @ values.T).T - values)

    @cached_property
    def _td_error(self) -> tuple[Matrix, Array, float]:
        """Q, l and c in TDE = vᵀQv + 2lᵀv + c."""
        chain, o = self.chain, self.chain.outcomes
        weight = chain.weighting[o.state] * chain.prob * chain.rho
        states = sparse.eye_array(chain.mdp.num_states, format="csr")
        change = sparse.diags_array(chain.discount) @ states[o.next_state] - states[o.state]
        reward = o.reward - chain.average_reward
        quadratic = change.T @ sparse.diags_array(weight) @ change
        return quadratic.tocsr(), change.T @ (weight * reward), float(weight @ reward**2)


def _triangle(matrix: Array) -> Array:
    """R of the QR factorisation of `matrix`, for which ‖Ru‖ = ‖matrix @ u‖ for every u."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def span(matrix: Array) -> Array:
    """Orthonormal columns that span those of `matrix`, padded with zero columns."""
    axes, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    least: Array = RANK_TOLERANCE * sizes[..., :1]  # Nested in one line, this takes mypy minutes.
    counts = np.greater(sizes, least)
    spanning: Array = axes * counts[..., None, :]
    return spanning
