"""The linear test of stability, applied to a network's gradients as if they were its features."""

import numpy as np

from torchtd.arrays import Array
from torchtd.exact.chain import Chain
from torchtd.exact.expected_update import Method, expected_update
from torchtd.exact.objectives import RANK_TOLERANCE


class TangentTest:
    """The test of one method, for many sets of features at once.

    The eigenvalues depend on the features X only through XXᵀ. So any square root of that can stand
    for them, which has as many columns as there are states, however many weights the network has.
    And a method's matrix is a constant plus a term that is linear in X on each side. Both are found
    once, from the features 0 and I.
    """

    def __init__(self, chain: Chain, method: Method) -> None:
        self.states = count = chain.mdp.num_states
        self.constant = expected_update(chain, np.zeros((count, count)), method).matrix
        self.middle = expected_update(chain, np.eye(count), method).matrix - self.constant
        self.averages = chain.differential or method.centered

    def least_eigenvalue(self, features: Array) -> Array:
        """For `[runs, states, d]`, each run's least real part. A negative one means unstable.

        Eigenvalues of zero do not count, since nothing moves along their directions. Nor do
        directions that change no value.
        """
        kernel = features @ features.mT
        finite = np.isfinite(kernel).all((1, 2))
        sizes, axes = np.linalg.eigh(np.where(finite[:, None, None], kernel, 0))
        root = axes * np.sqrt(np.where(sizes > 1e-14 * sizes[:, -1:], sizes, 0))[:, None]
        count, size = self.states, len(self.middle)
        sides = np.tile(np.eye(size), (len(root), 1, 1))
        for first in (0, count + self.averages):  # w, and then h or θ
            if first < size:
                sides[:, first : first + count, first : first + count] = root
        used = np.eye(size) * sides.any(1)[:, None]
        values = np.linalg.eigvals(sides.mT @ self.middle @ sides + used @ self.constant @ used)
        moving = abs(values) > RANK_TOLERANCE * abs(values).max(1, keepdims=True)
        least = np.where(moving, values.real, np.inf).min(1)
        return np.where(finite, np.where(moving.any(1), least, 0), np.nan)
