"""Each run's first tensors: those of its networks, and those that its rule keeps."""

from contextlib import nullcontext

import torch

from torchtd.building.assembly import Assembly
from torchtd.config.schema import Setting
from torchtd.envs.global_generators import OwnGenerators, restored_afterwards
from torchtd.policies import greedy
from torchtd.trees import Tree, tree_map


def initial_tensors(assembly: Assembly, settings: list[Setting], seeds: range) -> tuple[Tree, Tree]:
    """The runs' first tensors, as two trees: those that training changes, and the fixed ones.

    Each tensor is `[settings × seeds, ...]`.
    """
    own = assembly.rehearsal
    # What a rule makes for itself may depend on its keys, and be drawn at random.
    apart = bool(own.trained or own.kept)
    drawn = seeds if apart or assembly.representation.deep else seeds[:1]
    with restored_afterwards():
        each = [
            _of_one_run(assembly, s, seed)
            for s in (settings if apart else settings[:1])
            for seed in drawn
        ]

    def stacked(*parts: torch.Tensor) -> torch.Tensor:
        x = torch.stack(parts).detach().to(assembly.like.device).unflatten(0, (-1, len(drawn)))
        return x.expand(len(settings), len(seeds), *x.shape[2:]).flatten(0, 1)

    changing = {name for name, x in each[0].items() if x.requires_grad or name in own.kept}
    if assembly.setting.algo.normalize:
        changing |= {f"{x}.{name}" for x in assembly.networks for name in ("mean", "variance")}
    changing |= {name.replace("value.", "target_network.", 1) for name in changing}
    tensors = tree_map(stacked, *each)
    fixed = {name: x for name, x in tensors.items() if name not in changing}
    return {name: x for name, x in tensors.items() if name in changing}, fixed


def _of_one_run(assembly: Assembly, setting: Setting, seed: int) -> Tree:
    rule, own, custom = assembly.rule, assembly.rehearsal, setting.net.name == "custom"
    torch.default_generator.manual_seed(seed)
    with OwnGenerators(seed) if custom else nullcontext():
        holder: torch.nn.Module = torch.nn.ModuleDict(networks := rule.networks())
        if own.trained or own.kept:
            holder = rule.whole(networks, setting, greedy, setting.optim.lr)
    named, stored = (
        dict(holder.named_parameters()) | dict(holder.named_buffers()),
        holder.state_dict(),
    )
    found = {k: x for k, x in named.items() if k in stored or custom}
    found = {k: x for k, x in found.items() if k.partition(".")[0] in networks or k in own.trained}
    kept = {name: named[name].detach().to(x.dtype).expand_as(x) for name, x in own.kept.items()}
    return found | kept
