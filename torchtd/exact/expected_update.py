"""Each linear method's expected update as a linear system, with its fixed point and stability."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchtd.arrays import Array
from torchtd.errors import InputError
from torchtd.exact.chain import Chain
from torchtd.exact.markov import discounted_sum
from torchtd.exact.objectives import RANK_TOLERANCE

RULES = ("semi_gradient", "residual", "naive_residual", "gtd2", "tdc", "tdrc", "htd", "averager")


@dataclass(frozen=True)
class Method:
    """A linear prediction method. The default is one-step semi-gradient TD.

    Attributes:
        rule: `semi_gradient`, `residual`, `naive_residual`, `gtd2`, `tdc`, `tdrc`, `htd` or
            `averager`. `tdrc` and `tdc` are the same here, and `beta` sets the regularisation of
            either.
        lam: λ, the decay of the trace.
        n: the steps of an n-step return, for the semi-gradient rule.
        cut: the trace coefficient c for each of a `Chain`'s outcomes, if it is not λρ.
        rho_clip: an upper bound on the ratios.
        emphatic: whether updates are weighted by emphasis.
        emphasis_beta: the follow-on trace's decay, if it is not γ.
        emphasis_steps: how many earlier steps the follow-on trace is built from, or 0 for all.
        aux_lr_ratio: η, the step size of h as a multiple of α.
        beta: β, the strength with which h is regularised towards zero.
        reward_lr_ratio: the step size of the average reward R̄ as a multiple of α, if R̄ is
            learned.
        centered: whether R̄ is learned even though γ is below 1, which is reward centering.
        ridge: the weight decay κ, which adds −ακw to each update.
        target_lr_ratio: the rate at which a soft target network's weights θ move towards w, as a
            multiple of α. It is for one-step semi-gradient TD.
    """

    rule: str = "semi_gradient"
    lam: float = 0.0
    n: int = 1
    cut: Array | None = None
    rho_clip: float | None = None
    emphatic: bool = False
    emphasis_beta: float | None = None
    aux_lr_ratio: float = 1.0
    beta: float = 0.0
    reward_lr_ratio: float = 1.0
    emphasis_steps: int = 0
    centered: bool = False
    ridge: float = 0.0
    target_lr_ratio: float | None = None

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise InputError(
                f"Unknown rule {self.rule!r}. Choose from: {', '.join(RULES)}. TD is "
                "semi_gradient, ETD adds emphatic=True, and TDRC is tdc with beta=1."
            )
        if not (0 <= self.lam <= 1 and 0 <= (self.emphasis_beta or 0) <= 1):
            raise InputError("lam and emphasis_beta must lie in [0, 1]")
        if self.n < 1 or (self.n > 1 and (self.lam or self.rule != "semi_gradient")):
            raise InputError("n must be 1, or more for the semi-gradient rule without lam")
        if self.target_lr_ratio and (self.rule != "semi_gradient" or self.lam or self.n > 1):
            raise InputError("a soft target is covered for one-step semi-gradient TD only")


@dataclass(frozen=True, eq=False)
class ExpectedUpdate:
    """A linear method's expected update, as a linear system.

        E[Δu] = α(offset − matrix @ u)

    The vector u stacks all that the method learns. First come the weights w, then the average
    reward R̄ if it is learned, and last h or the target network's weights θ, if there are any.

    Attributes:
        matrix: a square matrix with one row for each entry of u. For plain TD it is the book's A.
        offset: a vector as long as u. For plain TD it is the book's b.
        num_weights: the length of w.
    """

    matrix: Array
    offset: Array
    num_weights: int

    @cached_property
    def fixed_point(self) -> Array:
        """The w at which the update is zero; the shortest, if there are many."""
        scale = abs(self.matrix).max(1).clip(1e-6 * abs(self.matrix).max() or 1)
        balanced = self.matrix / scale[:, None], self.offset / scale
        return np.linalg.lstsq(*balanced, RANK_TOLERANCE)[0][: self.num_weights]

    @cached_property
    def eigenvalues(self) -> Array:
        """The eigenvalues of `matrix`, by ascending real part."""
        return np.sort_complex(np.linalg.eigvals(self.matrix))

    @property
    def stable(self) -> bool:
        """Whether the update converges when the step size is small enough."""
        return bool((self._moving.real > 0).all())

    @property
    def max_step_size(self) -> float:
        """The α below which plain SGD on the expected update converges; 0 if there is none."""
        return max(float((2 * self._moving.real / abs(self._moving) ** 2).min(initial=np.inf)), 0)

    def stable_at(self, lr: float, momentum: float = 0.0) -> bool:
        """Whether SGD with this step size and heavy-ball momentum converges."""
        trace = 1 + momentum - lr * self._moving
        gap = np.sqrt(trace**2 - 4 * momentum)
        return bool((np.maximum(abs(trace + gap), abs(trace - gap)) <= 2).all())

    @property
    def _moving(self) -> Array:
        """The eigenvalues that are not zero. Zeros come from redundant features."""
        sizes = abs(self.eigenvalues)
        return self.eigenvalues[sizes > RANK_TOLERANCE * sizes.max()]


def expected_update(chain: Chain, x: Array, method: Method) -> ExpectedUpdate:
    """The system of `method` on features `x`, with states weighted as the behaviour visits them."""
    rho = chain.rho if method.rho_clip is None else chain.rho.clip(max=method.rho_clip)
    weight = chain.stationary
    if method.emphatic:
        weight = chain.emphatic(method.lam, method.emphasis_beta, rho, method.emphasis_steps)
    weighted = weight[:, None] * x
    rho_mean, reward = chain.mean(rho)[:, None], chain.mean(rho * chain.outcomes.reward)
    ahead = chain.matrix(rho * chain.discount) @ x
    # `change` is defined so that E[ρδ | S] = reward − change @ (w, R̄).
    change = rho_mean * x - ahead
    averages = chain.differential or method.centered
    if averages:
        change = np.hstack([change, rho_mean])

    z = _expected_trace(chain, weighted, method, rho)
    a, b = z.T @ change, z.T @ reward
    d = x.shape[1]
    if method.rule == "residual":
        direction = weight[:, None] * change[:, :d]
        a, b = direction.T @ change, direction.T @ reward
    elif method.rule == "naive_residual":
        next_x = chain.matrix(rho * chain.discount**2).T @ weight
        paid = chain.matrix(rho * chain.discount * chain.outcomes.reward).T @ weight
        a[:, :d] += x.T @ (next_x[:, None] * x) - ahead.T @ weighted
        a[:, d:] -= (ahead.T @ weight)[:, None]
        b -= x.T @ paid
    elif method.rule == "averager":
        a = np.diag(weighted.T @ rho_mean[:, 0]) - weighted.T @ ahead

    rows, offsets = [a], [b]
    if averages:
        total = method.reward_lr_ratio * _n_step_sum(chain, weight, method.n, rho)
        rows, offsets = [a, total[None] @ change], [b, total[None] @ reward[:, None]]
    matrix, offset = np.vstack(rows), np.concatenate([part.ravel() for part in offsets])
    ridge = np.diag(method.ridge * (np.arange(len(matrix)) < d))
    if rate := method.target_lr_ratio:
        # The value of S′ now comes from the target network's weights θ, so its terms move from
        # the matrix's columns for w to its columns for θ.
        bootstrap = np.vstack([z.T, *([total[None]] if averages else [])]) @ ahead
        matrix[:, :d] += bootstrap
        system = np.block(
            [[matrix + ridge, -bootstrap], [-rate * np.eye(d, len(matrix)), rate * np.eye(d)]]
        )
        return ExpectedUpdate(system, np.concatenate([offset, np.zeros(d)]), d)
    if method.rule not in ("gtd2", "tdc", "tdrc", "htd"):
        return ExpectedUpdate(matrix + ridge, offset, d)

    # Δw gains −coupling @ h, and Δh = η(b − aw − curvature @ h).
    coupling = (1 - method.lam) * ahead.T @ z
    curvature = weighted.T @ x + method.beta * weight.sum() * np.eye(d)
    if method.rule == "gtd2":
        matrix[:d], offset[:d] = 0, 0
        coupling -= weighted.T @ (rho_mean * x)
    elif method.rule == "htd":
        z_b = discounted_sum(chain.matrix(method.lam * chain.carry).T, weighted)
        curvature = (x - chain.matrix(chain.discount) @ x).T @ z_b
        coupling = curvature - a[:, :d].T
    coupling = np.vstack([coupling, np.zeros((len(matrix) - d, d))])
    eta = method.aux_lr_ratio
    system = np.block([[matrix + ridge, coupling], [eta * a, eta * curvature]])
    return ExpectedUpdate(system, np.concatenate([offset, eta * b]), d)


def _expected_trace(chain: Chain, weighted: Array, method: Method, rho: Array) -> Array:
    """d_b(s)·E[z̃ | S = s], where z̃ is the trace before this step's ratio."""
    if method.n > 1:
        return _n_step_sum(chain, weighted, method.n, rho)
    cut = method.lam * rho if method.cut is None else method.cut
    return discounted_sum(chain.matrix(cut * chain.carry).T, weighted)


def _n_step_sum(chain: Chain, terms: Array, n: int, rho: Array) -> Array:
    backwards, total = chain.matrix(rho * chain.carry).T, terms
    for _ in range(n - 1):
        total = terms + backwards @ total
    return total
