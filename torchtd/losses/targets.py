"""What to predict: how a network's outputs give the prediction at S and the bootstrap at S′."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from torchtd.policies import Policy, greedy, masked
from torchtd.transition import Successor, Transition

type Step = Transition | Successor


class Target:
    """What a rule predicts at S, and what it bootstraps from at S′.

    This base class selects q(S,A) from a network's outputs. A subclass defines `next_value`.

    Attributes:
        action_values: whether the network gives action values, and not state values.
        double: whether the trained network picks the next action and the target network values it,
            as in double Q-learning.
    """

    action_values: ClassVar[bool] = True
    double: bool = False

    def select(self, outputs: Tensor, action: Tensor | None, rows: int) -> Tensor:
        """Pick each row's prediction, `[B]`, from a network's outputs. `rows` is B."""
        if action is None:
            raise ValueError(f"the {type(self).__name__} target needs the batch's actions")
        if outputs.dim() != 2 or outputs.shape[0] != rows:
            raise ValueError(
                f"an action-value module must return [{rows}, actions], not {list(outputs.shape)}"
            )
        return outputs.gather(1, action.long()[:, None])[:, 0]

    def next_value(self, outputs: Tensor, online: Tensor, step: Step) -> Tensor:
        """The value of S′, `[B]`, before discounting.

        Args:
            outputs: the outputs at S′ of the target network, or of the trained one if there is
                none.
            online: the trained network's outputs at S′. Rely on them only in a `double` target.
            step: the batch, or its second successor.
        """
        raise NotImplementedError

    def ratio(self, step: Step) -> Tensor | None:
        """The importance ratio that one TD error needs, if any."""
        return None


@dataclass(frozen=True)
class StateValue(Target):
    """v(S) bootstraps from v(S′), and the error is weighted by ρ."""

    action_values: ClassVar[bool] = False

    def select(self, outputs: Tensor, action: Tensor | None, rows: int) -> Tensor:
        """v(S), `[B]`, from outputs `[B]` or `[B, 1]`. The action is ignored."""
        if outputs.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"a state-value module must return [{rows}] or [{rows}, 1], not "
                f"{list(outputs.shape)}. For action values, pass a target such as Greedy()"
            )
        return outputs.reshape(rows)

    def next_value(self, outputs: Tensor, online: Tensor, step: Step) -> Tensor:
        """v(S′), `[B]`."""
        return self.select(outputs, None, step.reward.shape[0])

    def ratio(self, step: Step) -> Tensor | None:
        """The step's ρ, or None on-policy."""
        return step.rho


@dataclass(frozen=True)
class Sarsa(Target):
    """q(S,A) bootstraps from q(S′,A′). Off-policy, the error is weighted by the ratio of A′."""

    def next_value(self, outputs: Tensor, online: Tensor, step: Step) -> Tensor:
        """q(S′,A′), `[B]`."""
        if step.next_action is None:
            raise ValueError("the Sarsa target needs the batch's next_action")
        return self.select(outputs, step.next_action, step.reward.shape[0])

    def ratio(self, step: Step) -> Tensor | None:
        """The ratio of A′, or 1 where the episode terminated. It is None on-policy."""
        if step.next_rho is None:
            if step.rho is not None:
                raise ValueError("off-policy, the Sarsa target needs next_rho as well as rho")
            return None
        return torch.where(step.discount == 0, 1, step.next_rho)


@dataclass(frozen=True)
class Expected(Target):
    """q(S,A) bootstraps from Σ π(a|S′) q(S′,a).

    Args:
        policy: π as a function of the action values; it receives no gradient. If left out,
            π is the batch's `next_policy`.
        double: `policy` reads the trained network, while the target network gives the values.
    """

    policy: Policy | None = None
    double: bool = False

    def next_value(self, outputs: Tensor, online: Tensor, step: Step) -> Tensor:
        """Σ π(a|S′) q(S′,a), `[B]`."""
        policy = step.next_policy
        if self.policy is not None:
            policy_input = (online if self.double else outputs).detach()
            policy = self.policy(masked(policy_input, step.next_action_mask))
        if policy is None:
            raise ValueError("the Expected target needs a policy, or the batch's next_policy")
        if policy.shape != outputs.shape:
            raise ValueError(
                f"the next policy has shape {list(policy.shape)}, but the action values "
                f"have {list(outputs.shape)}"
            )
        # An action that is never taken may be worth −∞, and 0 × ∞ is NaN.
        return (policy * torch.where(policy == 0, 0, outputs)).sum(-1)


@dataclass(frozen=True)
class Greedy(Expected):
    """q(S,A) bootstraps from max q(S′,·). Actions that tie share the gradient equally.

    Args:
        policy: π as a function of the action values; greedy by default.
        double: the trained network picks the action, and the target network gives its value.
    """

    policy: Policy | None = greedy
