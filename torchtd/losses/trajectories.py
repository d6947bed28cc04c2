"""Rules on whole trajectories."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchtd.functional import Scalar, evaluating, times
from torchtd.losses import cuts
from torchtd.losses.base import Loss, reading, td_error
from torchtd.losses.n_step import NStep
from torchtd.losses.online import Online, require_ratios
from torchtd.losses.returns import lambda_returns
from torchtd.losses.traces import Trace
from torchtd.transition import Transition


class Trajectories(nn.Module):
    """A rule on batches `[T, B, ...]`: T steps in order, from each of B environments.

    Its gradient is the mean of what `Online` would give at each of those steps, with the weights
    held still and the traces starting at zero. It carries no state between calls, so a batch may be
    used again. Mark the start of each episode that follows a time limit in `batch.first`.

    >>> from torchtd.losses import SemiGradient
    >>> value = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.zeros_(value.weight)
    >>> x, one = torch.ones(3, 1, 1), torch.ones(3, 1)
    >>> Trajectories(SemiGradient(value), trace=Trace(0.5)).returns(Transition(x, one, one, x)).T
    tensor([[1.7500, 1.5000, 1.0000]])

    Args:
        loss: the update rule.
        trace: λ and the cut, as a `Trace`. `cuts.peng` is for semi-gradient action values only.
        n_step: n-step returns in place of a trace, as an `NStep`. Returns that would run past the
            batch's last step are shortened.
        rho_clip: an upper bound on the ratios. With 1 and `Trace(1.0)` this is V-trace.
    """

    def __init__(
        self,
        loss: Loss,
        *,
        trace: Trace | None = None,
        n_step: NStep | None = None,
        rho_clip: Scalar | None = None,
    ) -> None:
        super().__init__()
        self._peng = isinstance(trace, Trace) and trace.cut is cuts.peng
        if self._peng and (n_step or not (loss.semi_gradient and loss.target.action_values)):
            raise ValueError("Peng's return is for semi-gradient action values, without n_step")
        online = Online(loss, trace=None if self._peng else trace, n_step=n_step, rho_clip=rho_clip)
        self.loss, self.trace, self.n_step = loss, trace, n_step
        self.param_groups, self._weigh = loss.param_groups, online.weigh
        self._clips = rho_clip is not None

    def forward(self, batch: Transition) -> Tensor:
        """The rule's scalar loss, averaged over all T × B steps."""
        with self._reading(batch) as (rows, steps):
            if self._peng:
                returns = self._returns(rows, steps).flatten()
                rows = rows._replace(reward=returns, discount=torch.zeros_like(returns))
            elif self.trace:
                return self.loss.objective(rows, _Unrolled(self.trace, self.loss, steps))
            return self.loss.objective(self._folded(rows, steps), None)

    def returns(self, batch: Transition) -> Tensor:
        """Each step's target G, `[T, B]`, without gradient.

        G includes any importance ratios, so that the semi-gradient update is (G − v)∇v. For state
        values, G − v is the advantage of generalised advantage estimation (GAE).
        """
        with self._reading(batch) as (rows, steps):
            return self._returns(rows, steps)

    def td_error(self, batch: Transition) -> Tensor:
        """Each step's one-step error δ, `[T, B]`, without gradient."""
        with self._reading(batch) as (rows, steps):
            return td_error(self.loss, rows).view_as(steps.reward)

    def _returns(self, rows: Transition, steps: Transition) -> Tensor:
        loss, shape = self.loss, steps.reward.shape
        with torch.no_grad(), evaluating(loss.value):
            value = loss.predict(rows.obs, rows.action)
            if self.trace:
                values = loss.bootstrap(rows).view(shape), value.view(shape)
                return lambda_returns(steps, *values, self.trace.lam, self.trace.cut, loss.target)
            rows = self._folded(rows, steps._replace(weight=None))
            error = rows.reward + loss.bootstrap(rows) - value
            correction = rows.weight if self.n_step else None
            return (value + times(error, loss.target.ratio(rows), correction)).view(shape)

    def _folded(self, rows: Transition, steps: Transition) -> Transition:
        if not self.n_step:
            return rows
        # Steps past the last one are marked as starting an episode, so returns stop before them.
        length, ahead = len(steps.reward), self.n_step.n - 1
        first = torch.zeros_like(steps.discount) if steps.first is None else steps.first != 0
        at = torch.arange(length + ahead, device=first.device).unfold(0, ahead + 1, 1)
        windows = steps.map(lambda x: x[at.clamp(max=length - 1)])
        windows = windows._replace(first=pad(first, (0, 0, 0, ahead), value=1)[at])
        return self.n_step.fold(windows.map(lambda x: x.transpose(1, 2).flatten(0, 1)), self.loss)

    @contextmanager
    def _reading(self, batch: Transition) -> Iterator[tuple[Transition, Transition]]:
        """Check the batch, and yield it twice: flat, `[T × B, ...]`, and as `[T, B, ...]`."""
        batch.check_trajectories()
        shape, probabilities = batch.reward.shape, (batch.target_prob, batch.behavior_prob)
        if self._clips and batch.rho is None and all(x is not None for x in probabilities):
            raise ValueError("rho_clip clips rho, so give that: target_prob / behavior_prob")
        with reading(batch.map(lambda x: x.flatten(0, 1)), self.loss) as rows:
            require_ratios(self.loss, self.trace or self.n_step, rows)
            rows = self._weigh({}, rows)[0]
            yield rows, rows.map(lambda x: x.unflatten(0, shape))


@dataclass(frozen=True)
class _Unrolled:
    """The traces of all T steps at once, as an `Eligibility`.

    The weights are the same at every step, so a decayed sum of gradients equals the gradient of the
    same decayed sum of outputs. It is therefore enough to sum the outputs, one number per row.
    """

    trace: Trace
    loss: Loss
    steps: Transition

    @property
    def lam(self) -> Scalar:
        return self.trace.lam

    def __call__(self, name: str, output: Tensor) -> Tensor:
        outputs, traces = output.view_as(self.steps.reward), []
        carried = torch.zeros_like(outputs[0])
        for t, each in enumerate(outputs):
            z, carried = self.trace.carry(
                name, carried, each, self.steps.map(itemgetter(t)), self.loss
            )
            traces.append(z)
        return torch.cat(traces)

    def present(self, name: str, output: Tensor) -> Tensor:
        return output
