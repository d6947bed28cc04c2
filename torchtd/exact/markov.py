"""Linear algebra on sparse Markov chains."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from torchtd.arrays import Array

type Matrix = Any  # A SciPy sparse array.

_DENSE_UP_TO = 1500


def discounted_sum(matrix: Matrix, terms: Array) -> Array:
    """(I − M)⁻¹ terms = Σₖ Mᵏ terms, for a vector or for columns."""
    if not matrix.count_nonzero():
        return terms
    system = (sparse.eye_array(len(terms)) - matrix).tocsr()
    if len(terms) <= _DENSE_UP_TO:
        return np.linalg.solve(system.toarray(), terms)
    # If the chain mixes fast, GMRES converges quickly, whereas LU factors would be nearly dense.
    # If it mixes slowly the reverse holds. So try GMRES briefly, and fall back on LU.
    columns = []
    for column in terms.reshape(len(terms), -1).T:
        solution, failed = linalg.gmres(system, column, rtol=1e-12, restart=60, maxiter=5)
        if failed:
            return np.asarray(linalg.splu(system.tocsc()).solve(terms))
        columns.append(solution)
    return np.stack(columns, 1).reshape(terms.shape)


def closed_classes(matrix: Matrix) -> list[Array]:
    """The sets of states that reach each other and nothing else."""
    count, label = csgraph.connected_components(matrix, connection="strong")
    source, destination = matrix.nonzero()
    left = label[source][label[source] != label[destination]]
    return [np.flatnonzero(label == c) for c in np.setdiff1d(np.arange(count), left)]


def long_run_shares(matrix: Matrix, start: Array) -> Array:
    """The expected share of time in each state of a chain whose rows sum to 1."""
    classes = closed_classes(matrix)
    arrivals = np.ones(len(start))
    if len(classes) > 1:
        transient = np.ones(len(start))
        transient[np.concatenate(classes)] = 0
        arrivals = discounted_sum((sparse.diags_array(transient) @ matrix).T, start)
    shares = np.zeros(len(start))
    for states in classes:
        # A state's share is proportional to its expected visits between two visits to `home`.
        # Any state could be `home`; this takes the one with the most probability flowing in.
        within = matrix[states][:, states]
        home = np.arange(len(states)) == within.sum(0).argmax()
        visits = discounted_sum((within @ sparse.diags_array(1.0 - home)).T, 1.0 * home)
        shares[states] = arrivals[states].sum() * visits / visits.sum()
    shares = shares.clip(0)
    return shares / float(shares.sum())
