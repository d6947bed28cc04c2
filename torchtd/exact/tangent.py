"""The linear test of stability, applied to a network's gradients as if they were its features."""

import numpy as np

from torchtd.arrays import Array
from torchtd.exact.chain import Chain
from torchtd.exact.expected_update import Method, expected_update
from torchtd.exact.objectives import RANK_TOLERANCE


class TangentTest:
    """Tests whether one linear method is stable, for many sets of features at once.

    The test reads the eigenvalues of the method's expected update. Two facts make it cheap.

    First, the eigenvalues depend on the features X only through XXᵀ. So any square root of XXᵀ can
    stand in for X, and it has only as many columns as there are states, however many weights the
    network has.

    Second, the method's matrix has the form C + XᵀKX, block by block, where C and K do not depend
    on X. They are found once, by building the matrix for X = 0 and for X = I.

    Args:
        chain: the MDP and its policies.
        method: the linear method to test.

    Attributes:
        states: the number of states.
        constant: C.
        middle: K.
        averages: whether the method learns an average reward R̄.
    """

    def __init__(self, chain: Chain, method: Method) -> None:
        self.states = count = chain.mdp.num_states
        self.constant = expected_update(chain, np.zeros((count, count)), method).matrix
        self.middle = expected_update(chain, np.eye(count), method).matrix - self.constant
        self.averages = chain.differential or method.centered

    def least_eigenvalue(self, features: Array) -> Array:
        """The least real part of any eigenvalue, `[runs]`, for features `[runs, states, d]`.

        A negative result means unstable. Eigenvalues of zero do not count, since nothing moves
        along their directions. Nor do directions that change no value. The result is NaN for
        features that are not finite.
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
