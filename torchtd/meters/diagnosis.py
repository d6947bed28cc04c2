"""Measures the learning itself, by taking a sample of recent steps again at the present weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtd.agents.learners import Outputs
from torchtd.agents.source import Moment
from torchtd.arrays import Array
from torchtd.building.assembly import Assembly
from torchtd.config.schema import Run
from torchtd.engine import Program, over_runs
from torchtd.envs.global_generators import restored_afterwards
from torchtd.functional import call_with, evaluating, per_row, times
from torchtd.losses import Loss, Online
from torchtd.losses.base import td_error
from torchtd.losses.gradient_td import GradientTD
from torchtd.meters.sampling import Sampler
from torchtd.transition import Transition
from torchtd.trees import Tree, leaves, tree_map

DORMANT = 0.025
"""A dormant unit's mean |output| is at most this share of its layer's (Sokar et al. 2023)."""
QUANTILES = np.linspace(0, 1, 33)
_MOST_WEIGHTS_IN_A_HISTOGRAM = 4096


def diagnose(
    assembly: Assembly, program: Program, sampler: Sampler, values: Tree
) -> dict[str, Array]:
    """Each diagnostic, `[diagnosed runs]`, and `quantiles` of their weights and values, if any
    steps have been sampled. `values` are the reported weights of those runs' value networks."""
    context, state = sampler.read("context"), sampler.read("state", "learner", "weights")
    if assembly.rule.solver or assembly.lazy:  # Their own weights are not up to date.
        state = {f"value.{name}": w for name, w in values.items()}
    path = "state", "learner", "carried", "average_reward"
    units = {"scale": values["reward_scale"]} if "reward_scale" in values else {}
    units |= {"offset": values["centering_offset"]} if "centering_offset" in values else {}
    units |= {"average": sampler.read(*path)} if sampler.runs.has(*path) else {}
    samples = tree_map(lambda *x: torch.stack(x, 1), *sampler.samples)
    noise = program.noise(context["seed"][:, None], samples["step"])
    samples["noise"] = tree_map(lambda x: x.movedim(0, -1), noise)
    with restored_afterwards(), evaluating(nn.ModuleDict(assembly.networks)):
        found = over_runs(
            partial(_of_one_run, assembly),
            state,
            context,
            samples,
            units,
            sampler.read("state", "step"),
        )
    arrays = {name: x.double().numpy(force=True) for name, x in found.items()}
    counted = arrays.pop("counted")
    spreads = [np.quantile(arrays.pop(name), QUANTILES, 1).T for name in ("weights", "values")]
    # NaN is kept for "no value". What has overflowed is infinite.
    return {
        name: np.where(counted, np.nan_to_num(x, nan=np.inf, posinf=np.inf, neginf=-np.inf), np.nan)
        for name, x in arrays.items()
    } | {"quantiles": np.stack(spreads, 1)}


def _of_one_run(
    assembly: Assembly, weights: Tree, context: Tree, samples: Tree, units: Tree, step: Tensor
) -> Tree:
    run: Run = assembly.setting.with_values(context["hyper"])
    frames = step * assembly.setting.num_envs
    _, policy, encode = assembly.experience(run, frames)
    online = assembly.online(run, policy, assembly.step_size(run, frames))
    batch, emphasis = _steps_again(
        assembly, Outputs(online.loss, encode), online, weights, context, samples
    )
    assert batch.weight is not None
    share = batch.weight / batch.weight.sum()

    def mean(x: Tensor) -> Tensor:
        return (share * x.masked_fill(share == 0, 0)).sum()

    found = {"counted": samples["moved"].any()} | _schedules(assembly, run, frames)
    for name, x in {"rho": batch.rho, "emphasis": emphasis}.items():
        if x is not None:
            found |= {f"{name}_mean": mean(x), f"{name}_max": (x * (share > 0)).amax()}
    if batch.behavior_prob is not None and assembly.problem.control:
        found["action_prob"] = mean(batch.behavior_prob)
    if "trace_norm" in samples:
        moved = samples["moved"]
        found["trace_norm"] = (samples["trace_norm"] * moved).sum() / moved.sum()

    # The rule sees rewards as training gives them to it. The results are in the task's own units.
    scale, loss, tensors = units.get("scale", 1), online.loss, weights | context["fixed"]
    weight = times(batch.weight / samples["moved"].to(share.dtype).mean(), emphasis)
    batch = batch._replace(reward=batch.reward / scale, weight=weight)
    if online.average_reward:
        batch = online.average_reward.centered(units["average"], batch)
    with _watching(loss.value) as layers:
        v = call_with(loss, tensors, loss.predict, batch.obs, batch.action)
    delta = call_with(loss, tensors, td_error, loss, batch)
    found["values"] = scale * v + units.get("offset", 0)
    found |= {"mean_value": mean(found["values"]), "td_error": scale * mean(delta.abs())}
    if layers:
        found["dormant_share"] = torch.cat([_dormant(*x, share) for x in layers]).to(v.dtype).mean()
    if isinstance(loss, GradientTD):
        h = call_with(loss, tensors, loss.predict_both, batch.obs, batch.action)[1]
        found["aux_value"] = scale * mean(h.abs())
    own = {name: tensors[name] for name in loss.value_parameters()}
    if not (assembly.rule.solver or assembly.rehearsal.kept or assembly.rule.keeps_own_traces):
        found |= _of_the_gradient(loss, tensors, own, batch, delta)
    flat = torch.cat([w.flatten() for w in own.values()])
    return found | {"weights": flat[:: len(flat) // _MOST_WEIGHTS_IN_A_HISTOGRAM + 1]}


def _steps_again(
    assembly: Assembly,
    outputs: Outputs,
    online: Online,
    weights: Tree,
    context: Tree,
    samples: Tree,
) -> tuple[Transition, Tensor | None]:
    """The sampled steps as one batch, and their emphasis. One that was not taken weighs 0."""
    run: Run = assembly.setting.with_values(context["hyper"])

    def again(sample: Tree) -> Tree:
        now = Moment(sample["step"], context | sample["reports"], sample["noise"])
        source = assembly.experience(run, now.step * assembly.setting.num_envs)[0]
        batch = source.step(sample["source"], now, partial(outputs, weights, now))[0]
        weighed = online.weigh(sample["carried"], batch)[0]
        weight = times(sample["moved"] * torch.ones_like(batch.discount), batch.weight)
        found = {"fields": weighed._replace(weight=weight).map_obs(outputs.encode).flat()}
        return found | ({"emphasis": weighed.weight} if online.emphasis else {})

    each = tree_map(lambda x: x.flatten(0, 1), over_runs(again, samples))
    return Transition.of_flat(each["fields"]), each.get("emphasis")


def _schedules(assembly: Assembly, run: Run, frames: Tensor) -> Tree:
    found = {} if assembly.rule.solver else {"step_size": assembly.step_size(run, frames)}
    if assembly.problem.control:
        found |= assembly.experience.policies.exploration(run, frames)
    return found


def _of_the_gradient(
    loss: Loss, tensors: Tree, own: Tree, batch: Transition, delta: Tensor
) -> Tree:
    """The norm of the rule's one-step update, and of what it adds to semi-gradient TD's."""

    def gradient(objective: Any) -> Tensor:
        parts = torch.func.grad(lambda w: call_with(loss, tensors | w, objective))(own)
        return torch.cat([g.flatten() for g in leaves(parts)])

    def semi_gradient() -> Tensor:
        v = loss.predict(batch.obs, batch.action)
        return times(-delta * v, loss.target.ratio(batch), batch.weight).mean()

    whole = gradient(lambda: loss.objective(batch, None))
    if loss.semi_gradient:
        return {"grad_norm": whole.norm()}
    td = gradient(semi_gradient)
    ratio = (whole - td).norm() / td.norm()
    return {
        "grad_norm": whole.norm(),
        "correction_ratio": torch.where((whole == td).all(), 0, ratio),
    }


@contextmanager
def _watching(network: nn.Module) -> Iterator[list[tuple[Tensor, int]]]:
    """The outputs of the network's activation layers, each with the axis of its units."""
    seen: list[tuple[Tensor, int]] = []
    # Torch's convolutions put their channels first.
    axis = 1 if any(isinstance(x, nn.modules.conv._ConvNd) for x in network.modules()) else -1

    def note(layer: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.dim() > 1:
            seen.append((output, axis))

    activations = (x for x in network.modules() if type(x).__module__ == nn.ReLU.__module__)
    hooks = [x.register_forward_hook(note) for x in activations]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()


def _dormant(outputs: Tensor, axis: int, share: Tensor) -> Tensor:
    if len(outputs) == len(share):  # A network may have folded other axes into the first.
        outputs = per_row(share, outputs)
    activity = outputs.abs().movedim(axis, 0).flatten(1).mean(1)
    return activity <= DORMANT * activity.mean()
