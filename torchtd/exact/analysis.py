"""The linear theory of Sutton & Barto's chapters 9 and 11, for one MDP and its features."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from torchtd.arrays import Array
from torchtd.errors import InputError, unknown
from torchtd.exact.chain import Chain
from torchtd.exact.expected_update import ExpectedUpdate, Method, expected_update
from torchtd.exact.objectives import RANK_TOLERANCE, Objectives, Squares

OBJECTIVES = ("ve", "be", "pbe", "tde", "re")


class Analysis(Chain):
    """Objectives, fixed points and stability, on top of a `Chain`'s values and weightings.

    In the formulas X is the features, `[states, d]`, P is the target policy's transition matrix,
    and D is the diagonal matrix of the state weighting.

    Args:
        mdp: the problem, with its policies and features.

    >>> from torchtd.envs.counterexamples import baird
    >>> analysis = Analysis(baird())
    >>> round(float(analysis.objective("ve", analysis.mdp.initial_weights)) ** 0.5, 5)
    5.31843
    >>> analysis.expected_update().stable, analysis.expected_update(rule="tdc").stable
    (False, True)
    """

    def objective(self, name: str, weights: ArrayLike) -> Array:
        """A mean squared error, `[...]`, of linear weights `[..., d]`.

        Args:
            name: which error. `ve` is the value error, `be` the Bellman error, `pbe` the projected
                Bellman error, `tde` the TD error and `re` the return error.
            weights: one weight vector or many, as an array or a tensor.
        """
        if hasattr(weights, "detach"):
            weights = weights.detach().cpu()
        w, d = np.asarray(weights, float), self.mdp.features.shape[1]
        if w.shape[-1:] != (d,):
            raise InputError(f"weights must have shape [..., {d}], not {list(w.shape)}")
        value = self._squares_of(name)(w)
        return value + float(self.weighting @ self.return_variance) if name == "re" else value

    def minimizer(self, name: str) -> Array:
        """The weights at which an objective is least; the shortest, if there are many."""
        return self._squares_of(name).minimizer()

    @cached_property
    def projection(self) -> Array:
        """Π = X(XᵀDX)⁺XᵀD, `[states, states]`."""
        root, x = np.sqrt(self.weighting), self.mdp.features
        return np.asarray(x @ np.linalg.pinv(root[:, None] * x, RANK_TOLERANCE) * root)

    def expected_update(self, **method: object) -> ExpectedUpdate:
        """The expected update of a linear method, described by the fields of `Method`."""
        return expected_update(self, self.mdp.features, Method(**method))  # type: ignore[arg-type]

    def td_fixed_point(self, lam: float = 0.0) -> Array:
        """The weights at the fixed point of TD(λ), which LSTD(λ) and gradient TD share."""
        return self.expected_update(lam=lam).fixed_point

    def etd_fixed_point(self, lam: float = 0.0, beta: float | None = None) -> Array:
        """The weights at the fixed point of emphatic TD, ETD(λ, β). By default β is γ."""
        return self.expected_update(lam=lam, emphatic=True, emphasis_beta=beta).fixed_point

    def key_matrix(self, lam: float = 0.0, emphatic: bool = False) -> Array:
        """The key matrix D(I − γλP)⁻¹(I − γP), `[states, states]`.

        With `emphatic`, the emphatic weighting takes the place of D.

        TD's expected update is α(b − Aw) with A = Xᵀ(key matrix)X, so TD is stable for all features
        if the key matrix is positive definite. `expected_update(lam=lam).eigenvalues` are those of
        A.
        """
        count = self.mdp.num_states
        update = expected_update(self, np.eye(count), Method(lam=lam, emphatic=emphatic))
        return update.matrix[:count, :count]

    def key_eigenvalues(self, lam: float = 0.0, emphatic: bool = False) -> Array:
        """The eigenvalues of the key matrix's symmetric part, in ascending order.

        They are all positive exactly when the key matrix is positive definite.
        """
        key = self.key_matrix(lam, emphatic)
        return np.linalg.eigvalsh((key + key.T) / 2)

    @cached_property
    def _squares(self) -> dict[str, Squares]:
        return Objectives(self).of_features(self.mdp.features)

    def _squares_of(self, name: str) -> Squares:
        if name not in OBJECTIVES:
            raise unknown("objective", name, OBJECTIVES)
        return self._squares["ve" if name == "re" else name]
