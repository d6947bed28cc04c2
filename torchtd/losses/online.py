"""Rules that carry state from step to step, as a loss that is called once per step."""

import torch
from torch import Tensor, nn

from torchtd.functional import Scalar, call_with, require_range, times
from torchtd.losses import cuts
from torchtd.losses.average_reward import AverageReward
from torchtd.losses.base import Loss, reading
from torchtd.losses.emphasis import Emphasis
from torchtd.losses.n_step import NStep
from torchtd.losses.targets import Greedy
from torchtd.losses.traces import StepTraces, Trace
from torchtd.losses.usage import Usage
from torchtd.transition import Successor, Transition
from torchtd.trees import Tree, tree_map


class Online(nn.Module):
    """A rule together with its traces, emphasis, n-step window or average reward.

    Call it once per time step. Each row of the batch is a separate stream of experience, such as
    one environment of a vector, and must keep its place from call to call. What it carries between
    calls is its `state`, which is part of `state_dict()`. It returns the rule's scalar loss, and
    the same parameters receive gradient as under the rule alone.

    >>> from torchtd.losses import SemiGradient
    >>> etd = Online(SemiGradient(nn.Linear(2, 1)), trace=Trace(0.9), emphasis=Emphasis())
    >>> x, one = torch.ones(1, 2), torch.ones(1)
    >>> etd(Transition(x, one, 0.5 * one, x, rho=3 * one)).backward()
    >>> etd.state["follow_on"]
    tensor([1.5000])

    A call runs `weigh`, `gather`, `fold` and `objective`, in that order. These are pure: each takes
    a state and returns the next one, so the engine can call them for many runs at once.

    Args:
        loss: the update rule.
        trace: eligibility traces, as a `Trace`.
        n_step: n-step returns, as an `NStep`. They do not combine with `trace` or `usage`, nor with
            `emphasis` if n is above 1.
        emphasis: emphatic weighting of the updates, as an `Emphasis`.
        average_reward: an `AverageReward`, to subtract a learned average from the rewards.
        usage: a `Usage`, to give each weight its own step size.
        rho_clip: an upper bound on the ratios. With 1 this is V-trace (Espeholt et al. 2018).

    Attributes:
        state: what is carried to the next call, as nested dictionaries of tensors. It is empty
            before the first call.
    """

    state: Tree
    _latest: tuple[StepTraces, Transition] | None

    def __init__(
        self,
        loss: Loss,
        *,
        trace: Trace | None = None,
        n_step: NStep | None = None,
        emphasis: Emphasis | None = None,
        average_reward: AverageReward | None = None,
        usage: Usage | None = None,
        rho_clip: Scalar | None = None,
    ) -> None:
        super().__init__()
        parts = trace, n_step, emphasis, average_reward, usage
        for part, kind in zip(parts, (Trace, NStep, Emphasis, AverageReward, Usage), strict=True):
            if not isinstance(part, kind | None):
                raise TypeError(f"pass {kind.__name__}(...), not {part!r}")
        if n_step and (trace or usage or (emphasis and n_step.n > 1)):
            raise ValueError("n-step returns do not combine with traces, emphasis or usage")
        if trace and trace.cut is not cuts.importance and (emphasis or usage):
            raise ValueError("emphasis and usage are defined for importance-sampled traces only")
        if multi_step := trace or n_step:
            if not callable(multi_step.cut):
                raise TypeError(f"cut must be a function from cuts, not {multi_step.cut!r}")
            multi_step.check(loss)
        if rho_clip is not None:
            require_range("rho_clip", rho_clip, 0)
            loss.clipped = True
        self.loss, self.trace, self.n_step, self.emphasis = loss, trace, n_step, emphasis
        self.average_reward, self.usage, self.rho_clip = average_reward, usage, rho_clip
        self.param_groups, self.td_error = loss.param_groups, loss.td_error
        self.reset()

    def forward(self, batch: Transition) -> Tensor:
        """Advance the state by one step of each stream, and return the scalar loss."""
        with reading(batch, self.loss) as batch:
            return self._step(batch)

    def _step(self, batch: Transition) -> Tensor:
        require_ratios(self.loss, self.trace or self.n_step, batch)
        if not self.state:
            self.state, self._streams = self.initial_state(batch), len(batch.reward)
        if len(batch.reward) != self._streams and set(self.state) - {"average_reward"}:
            raise ValueError(
                f"this loss follows {self._streams} streams, but the batch has "
                f"{len(batch.reward)} rows. Call reset() to start again"
            )
        state = tree_map(lambda x: x.to(batch.discount.device), self.state)
        batch, state = self.weigh(state, batch)
        batch, state = self.gather(state, batch)
        batch, state = self.fold(state, batch)
        loss, state, eligibility = self.objective(state, batch)
        self._latest = (eligibility, batch) if eligibility else None
        self.state = tree_map(Tensor.detach, state)
        return loss

    def reset(self) -> None:
        """Forget everything but the weights."""
        self.state, self._streams = {}, 0
        self._latest = None

    @property
    def traces(self) -> dict[Tensor, Tensor]:
        """The last call's trace z for each parameter of `value`, `[B, *shape]`.

        The keys are the parameters themselves. An optimizer such as `ObGD` reads these traces.
        """
        if not self._latest:
            raise ValueError("there are no traces: pass trace=Trace(lam), and call the loss first")
        traces = self._latest[0].of_values(self._latest[1])
        return {p: traces[name] for name, p in self.loss.value_parameters().items()}

    def get_extra_state(self) -> Tree:
        """The state and the number of streams, for `state_dict()`."""
        return {"state": self.state, "streams": self._streams}

    def set_extra_state(self, state: Tree) -> None:
        """Restore what `get_extra_state` returned."""
        self.state, self._streams = state["state"], state["streams"]

    @property
    def lam(self) -> Scalar:
        """The trace's λ, or 0 if there is no trace."""
        return self.trace.lam if self.trace else 0.0

    def initial_state(self, batch: Transition) -> Tree:
        """The state before the first step, for as many streams as `batch` has rows."""
        state: Tree = {}
        if self.trace:
            state["traces"] = self.trace.initial_state(self.loss, batch)
        if self.n_step:
            state["window"] = self.n_step.initial_state(batch)
        if self.emphasis:
            state["follow_on"] = self.emphasis.initial_state(batch)
        if self.average_reward:
            state["average_reward"] = batch.discount.new_zeros((), dtype=torch.float64)
        if self.usage:
            state["usage"] = self.usage.initial_state(batch)
        return state

    def weigh(self, state: Tree, batch: Transition) -> tuple[Transition, Tree]:
        """Clip the ratios, and multiply the batch's `weight` by the emphasis.

        Emphasis depends on earlier steps, so steps must come in the order that they happened.
        """
        if self.rho_clip is not None:
            second = batch.second and _clipped(batch.second, self.rho_clip)
            batch = _clipped(batch, self.rho_clip)._replace(second=second)
        if not self.emphasis:
            return batch, state
        emphasis, carried = self.emphasis.advance(
            state["follow_on"], batch, self.lam, self.loss.target.action_values
        )
        return batch._replace(weight=times(emphasis, batch.weight)), state | {"follow_on": carried}

    def gather(self, state: Tree, batch: Transition) -> tuple[Transition, Tree]:
        """With `n_step`, replace each row by the window of its last n steps, `[B, n, ...]`.

        Under replay this stage is skipped, because the replay buffer supplies the windows.
        """
        if not self.n_step:
            return batch, state
        batch, window = self.n_step.advance(state["window"], batch)
        return batch, state | {"window": window}

    def fold(self, state: Tree, batch: Transition) -> tuple[Transition, Tree]:
        """Subtract the average reward, fold each window into one transition, and update R̄."""
        if self.average_reward:
            batch = self.average_reward.centered(state["average_reward"], batch)
        if self.n_step:
            batch = self.n_step.fold(batch, self.loss)
        if self.average_reward:
            average = self.average_reward.advance(state["average_reward"], batch, self.loss)
            state = state | {"average_reward": average}
        return batch, state

    def objective(self, state: Tree, batch: Transition) -> tuple[Tensor, Tree, StepTraces | None]:
        """Advance the traces. Returns the surrogate loss, the next state, and the traces."""
        eligibility, scaled = None, {}
        if self.trace:
            eligibility, traces = self.trace.advance(state["traces"], batch, self.loss)
            state = state | {"traces": traces}
        if not self.usage:
            return self.loss.objective(batch, eligibility), state, eligibility
        sizes, usage = self.usage.advance(state["usage"], batch, self.lam)
        for name, w in self.loss.value_parameters().items():
            if w.numel() != len(sizes):
                raise ValueError("Usage needs linear state values: one weight per feature")
            scaled[name] = w.detach() + sizes.view_as(w) * (w - w.detach())
        surrogate = call_with(self.loss, scaled, self.loss.objective, batch, eligibility)
        return surrogate, state | {"usage": usage}, eligibility


def require_ratios(loss: Loss, multi_step: Trace | NStep | None, batch: Transition) -> None:
    """Raise if a `Greedy` target's cut needs importance ratios and the batch has none."""
    by_ratio = multi_step and multi_step.cut in (cuts.importance, cuts.retrace, cuts.late_retrace)
    if by_ratio and isinstance(loss.target, Greedy) and batch.rho is None:
        raise ValueError("a Greedy target is off-policy: give rho, or use cuts.uncorrected")


def _clipped[Step: (Transition, Successor)](step: Step, most: Scalar) -> Step:
    rho, next_rho = (None if x is None else x.clamp(max=most) for x in (step.rho, step.next_rho))
    return step._replace(rho=rho, next_rho=next_rho)
