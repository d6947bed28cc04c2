"""The loss that a setting names, with its networks and whatever it keeps for itself."""

import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from torchtd import losses, nets
from torchtd.building import choices
from torchtd.building.rehearsal import Rehearsal, rehearse
from torchtd.building.representation import Representation
from torchtd.config.schema import Keys, Setting
from torchtd.envs.global_generators import restored_afterwards
from torchtd.errors import InputError
from torchtd.functional import Scalar, as_buffers, default_dtype
from torchtd.losses.gradient_td import GradientTD
from torchtd.parts import Part
from torchtd.policies import Policy, greedy


class Rule:
    """Builds a setting's loss.

    A `Solver` has no loss of its own. It gets that of plain TD, which serves only to weight its
    steps.

    A loss is built anew at each step, around that run's hyperparameters. Its tensors are then
    replaced by the run's own, which is how it keeps anything from one step to the next.
    """

    def __init__(self, representation: Representation) -> None:
        self.representation, self.setting = representation, representation.setting
        self.named = self.part = choices.part_of("algo", self.setting.algo)
        self.solver = None
        if choices.is_solver(self.part):
            self.solver = self.part.build(self.setting.algo.options)
            self.part = choices.part("algo", losses.SemiGradient.rule_name)
        if representation.kind == "averager":
            self.part = Part("net=averager", losses.AveragerTD)
        self.needs: losses.Needs = self.named.maker.needs  # type: ignore[attr-defined]
        self.has_aux = "aux" in choices.networks_of(self.part)
        self.keeps_own_traces = self.part.requires("lam")

    def networks(self) -> dict[str, nn.Module]:
        """New networks, each under the name of the rule's parameter that takes it.

        The first is always called `value`.
        """
        value = self.representation.network()
        found = {"value": value}
        for name in choices.networks_of(self.part)[1:]:
            found[name] = self._aux(value) if name == "aux" else self.representation.network()
        if self.setting.algo.has_target_network:
            found["target_network"] = copy.deepcopy(value)
        return found

    def loss(
        self, networks: dict[str, nn.Module], run: Keys[Any], policy: Policy | None, lr: Scalar
    ) -> losses.Loss:
        """Build the loss around these networks, with the hyperparameters of `run`.

        `policy` is the target policy as a function of action values, if it is such a function.
        """
        algo, part, target = self.setting.algo, self.part, self._target(policy)
        if algo.has_target_network and "target_network" not in part.parameters:
            raise InputError(f"{part.name} takes no target_network. Give Loss its **options.")
        offered = {"lr": lr, "lam": run.algo.lam} if not self.solver else {}
        offered = {name: x for name, x in offered.items() if part.requires(name)}
        offered |= {"aux_lr_ratio": run.algo.aux_lr_ratio, "num_envs": self.setting.num_envs}
        offered |= {name: x for name, x in networks.items() if name != "value"}
        if algo.control or part.requires("target"):
            offered["target"] = target
        with default_dtype(self.representation.dtype):
            loss: losses.Loss = part.build(run.algo.options, networks["value"], **offered)
        if loss.value is not networks["value"]:
            raise InputError(f"{part.name} must pass the network that it is given on to Loss.")
        if loss.target.action_values and not algo.control:
            raise InputError(f"{part.name} learns action values, so it needs an algo like sarsa.")
        if algo.control and not loss.target.action_values:
            loss.target = target
        return loss

    def whole(
        self, networks: dict[str, nn.Module], run: Keys[Any], policy: Policy | None, lr: Scalar
    ) -> losses.Loss:
        """The loss, with all that it keeps for itself as buffers."""
        return self.rehearsal.prepared(self.loss(networks, run, policy, lr))

    def example(self, setting: Setting | None = None, lr: float = 0.01) -> losses.Loss:
        """A loss that serves only to inspect the rule. `setting` may be any setting of
        the batch."""
        setting = setting or self.setting
        ratio: Any = setting.algo.aux_lr_ratio
        known = (
            setting.with_values({"algo.aux_lr_ratio": 1.0}) if isinstance(ratio, str) else setting
        )
        with restored_afterwards():
            return self.loss(self._example_networks, known, greedy, lr)

    @cached_property
    def rehearsal(self) -> Rehearsal:
        algo, rows = self.setting.algo, self.setting.batch_rows
        loss = copy.deepcopy(self.example())
        as_buffers(loss)
        scheduled = self._made_from_the_step_size(loss)
        with restored_afterwards():
            found = rehearse(loss, self.representation, rows, bool(algo.lam and not algo.rollout))
        # A buffer that the rule computes from the step size, and never changes, is not kept. It is
        # computed again at each step, and so follows the step size's schedule.
        for name, first in scheduled.items():
            if name in found.kept and found.kept[name].equal(first):
                del found.kept[name]
        return found

    def _made_from_the_step_size(self, loss: losses.Loss) -> dict[str, Tensor]:
        if not self.part.requires("lr"):
            return {}
        as_buffers(other := self.example(lr=0.02))
        theirs = dict(other.named_buffers())
        return {name: x.clone() for name, x in loss.named_buffers() if not x.equal(theirs[name])}

    @cached_property
    def has_hidden_layer(self) -> bool:
        """Whether the value network offers its last hidden layer, for h to be a head on."""
        with restored_afterwards():
            deep = self.representation.deep
            return deep and hasattr(self.representation.network(), "forward_with_hidden")

    @cached_property
    def _example_networks(self) -> dict[str, nn.Module]:
        with restored_afterwards():
            return self.networks()

    def _target(self, policy: Policy | None) -> losses.Target:
        algo = self.setting.algo
        if algo.target in ("state", "sarsa"):
            return losses.Sarsa() if algo.control else losses.StateValue()
        return losses.Expected(policy, algo.double)

    def _aux(self, value: nn.Module) -> nn.Module:
        representation, algo = self.representation, self.setting.algo
        if isinstance(value, nets.Heads):
            return nets.AuxHead(value.hidden_size, value.heads.out_features).to(
                representation.dtype
            )
        form: str = algo.aux
        if form != "tangent" and not issubclass(self.part.maker, GradientTD):  # type: ignore[arg-type]
            form = "network"  # Such a rule calls h on observations.
        if form == "tangent":
            return nets.Tangent(value, algo.curvature)
        if form == "auto":
            form = "head" if self.has_hidden_layer else "network"
        if form == "network" or representation.linear:  # There a head is a second network.
            network = representation.network()
            return nets.zero_last_layer(network) if algo.aux_starts_at_zero else network
        if not hasattr(value, "forward_with_hidden"):
            raise InputError(
                "algo.aux=head needs a network with the method forward_with_hidden(obs), which "
                "returns its outputs and its last hidden layer. Add it, or use algo.aux=network."
            )
        example: Tensor = torch.zeros(2, *representation.encoder.shape, dtype=representation.dtype)
        hidden = copy.deepcopy(value).forward_with_hidden(example)[1]  # type: ignore[operator]
        return nets.AuxHead(hidden.shape[1:], representation.problem.num_outputs).to(example.dtype)


def takes_indices(setting: Setting) -> bool:
    """Whether binary features may reach the rule as the indices of their ones."""
    part = choices.part_of("algo", setting.algo)
    if (
        choices.is_solver(part)
        or setting.algo.normalize
        or setting.algo.usage
        or setting.algo.heads > 1
    ):
        return False
    rule: Any = part.maker
    return rule.stands_by("sparse") and rule.sparse
