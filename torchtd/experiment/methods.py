"""The loss that a setting names: a target, a gradient rule and a weighting."""

import copy
from typing import Any

import numpy as np
import torch
from torch import nn

from torchtd import losses, nets
from torchtd.envs.global_generators import restored_afterwards
from torchtd.errors import InputError
from torchtd.exact import Chain
from torchtd.exact.mdp import Array
from torchtd.experiment.problems import Problem
from torchtd.experiment.representation import Representation
from torchtd.experiment.settings import Setting
from torchtd.experiment.suitability import GRADIENT_TD
from torchtd.functional import Scalar
from torchtd.losses import cuts
from torchtd.policies import Policy
from torchtd.transition import Transition


def make_networks(setting: Setting, representation: Representation) -> nn.ModuleDict:
    """`value`, and `aux` and `target_network` if the method has them."""
    value = representation.network()
    networks = nn.ModuleDict({"value": value})
    if setting["algo.rule"] in GRADIENT_TD:
        networks["aux"] = _make_aux(setting, representation, value).to(representation.dtype)
    if setting["algo.target_every"]:
        networks["target_network"] = copy.deepcopy(value)
    return networks


def has_hidden_layer(setting: Setting, representation: Representation) -> bool:
    """Whether the value network offers its last hidden layer, for h to be a head on."""
    if setting["net.name"] != "custom":
        return setting["net.name"] in ("mlp", "conv")
    with restored_afterwards():
        return hasattr(representation.network(), "forward_with_hidden")


def _make_aux(setting: Setting, representation: Representation, value: nn.Module) -> nn.Module:
    form = setting["algo.aux"]
    if form == "tangent":
        return nets.Tangent(value, setting["algo.curvature"])
    if form == "head" and setting["net.name"] != "linear":  # There a head is a second network.
        if not hasattr(value, "forward_with_hidden"):
            raise InputError(
                "algo.aux=head needs a network with the method forward_with_hidden(obs), which "
                "returns its outputs and its last hidden layer. Add it, or use algo.aux=network."
            )
        example = torch.zeros(2, *representation.encoder.shape, dtype=representation.dtype)
        hidden = copy.deepcopy(value).forward_with_hidden(example)[1]  # type: ignore[operator]
        return nets.AuxHead(hidden.shape[1:], representation.problem.num_outputs)
    return nets.zero_last_layer(representation.network())


def make_loss(
    setting: Setting, hyper: Any, networks: nn.ModuleDict, policy: Policy | None, lr: Scalar
) -> losses.Loss:
    """`hyper` gives the numbers, which may be tensors; `setting` the structure."""
    rule, value = setting["algo.rule"], networks["value"]
    options: dict[str, Any] = {"target": _make_target(setting, policy)}
    if "target_network" in networks:
        options["target_network"] = networks["target_network"]
    if isinstance(value, nets.Averager):
        return losses.AveragerTD(value)
    if rule in ("semi_gradient", "lstd"):
        return losses.SemiGradient(value, error=setting["algo.error"], **options)
    if rule in ("residual", "naive_residual"):
        return losses.ResidualGradient(value, naive=rule == "naive_residual", **options)
    if rule.endswith("tdrc"):
        options["beta"] = hyper["algo.beta"]
    if rule == "proximal_gtd2":
        options |= {"lr": lr, "aux_lr_ratio": hyper["algo.aux_lr_ratio"]}
    return _RULES[rule](value, networks["aux"], rho_on_aux=setting["algo.rho_on_aux"], **options)


_RULES: dict[str, type[losses.gradient_td.GradientTD]] = {
    "gtd2": losses.GTD2,
    "tdc": losses.TDC,
    "tdrc": losses.TDRC,
    "htd": losses.HTD,
    "proximal_gtd2": losses.ProximalGTD2,
    "streaming_tdrc": losses.StreamingTDRC,
}


def _make_target(setting: Setting, policy: Policy | None) -> losses.Target:
    name = setting["algo.target"]
    if name in ("state", "sarsa"):
        return losses.StateValue() if name == "state" else losses.Sarsa()
    return losses.Expected(policy, setting["algo.double"])


def make_memory(setting: Setting, hyper: Any, problem: Problem) -> dict[str, Any]:
    """The arguments of `Online` that carry state from one sampled step to the next."""
    parts: dict[str, Any] = {}
    if setting["algo.lam"]:
        parts["trace"] = make_trace(setting, hyper["algo.lam"], problem)
    if setting["algo.n"] > 1 or setting["algo.replay"]:
        parts["n_step"] = losses.NStep(setting["algo.n"], getattr(cuts, setting["algo.cut"]))
    if setting["algo.emphasis"]:
        beta = None if setting["algo.emphasis_beta"] is None else hyper["algo.emphasis_beta"]
        parts["emphasis"] = losses.Emphasis(beta)
    if setting["algo.usage"]:
        parts["usage"] = losses.Usage(hyper["algo.usage_kappa"], hyper["algo.usage_initial"])
    return parts


def make_trace(setting: Setting, lam: Scalar, problem: Problem) -> losses.Trace:
    cut = getattr(cuts, setting["algo.cut"])
    if cut is cuts.action_dependent:  # algo.lam is the paper's ζ.
        smallest, largest = 1 / problem.spaces.num_actions, 1.0
        if problem.chain:
            larger = np.maximum(problem.chain.mdp.target, problem.chain.mdp.behavior)
            smallest, largest = float(larger[larger > 0].min()), float(larger.max())
        lam = cuts.psi_for(lam, smallest, largest)
    return losses.Trace(lam, cut)


def outcome_coefficients(setting: Setting, problem: Problem, chain: Chain) -> tuple[Array, Array]:
    """Each outcome's ratio after clipping, and its trace coefficient c."""
    rho = chain.rho.clip(max=setting["algo.rho_clip"] or np.inf)
    if setting["algo.n"] > 1 or not setting["algo.lam"]:
        return rho, rho * (setting["algo.n"] > 1)
    trace, ratios = make_trace(setting, setting["algo.lam"], problem), torch.tensor(rho)
    blank = torch.zeros_like(ratios)
    batch = Transition(
        blank, blank, blank, blank, ratios, target_prob=torch.tensor(chain.target_prob)
    )
    return rho, trace.cut(trace.lam, batch).numpy()
