"""Brings what an earlier format stored up to the present one, as it is read.

To change what is stored, add a `Migration` to `_FROM_FORMAT`. Two kinds of change need no code
in it: a config key whose default keeps the old behaviour, and a leaf of the runs' state whose
first value suits a run that is under way. The second still needs a new format.
"""

from collections.abc import Callable
from typing import Any

import torch

from torchtd.experiment.settings import Config
from torchtd.nets.normalized import deviation
from torchtd.trees import leaves

type Data = dict[str, Any]


class Migration:
    """From one format to the next. Each method may change its argument."""

    def config(self, config: Config) -> Config:
        return config

    def checkpoint(self, saved: Data) -> Data:
        return saved

    def weights(self, weights: Data, checkpoints: Callable[[], list[Data]]) -> Data:
        """`checkpoints()` reads the folder's, already migrated."""
        return weights


class _From1(Migration):
    def config(self, config: Config) -> Config:
        chosen = config.pop("chosen")
        if config["divergence.weight_norm"] == 1e6:
            config["divergence.weight_norm"] = None
        # These were part of a group's file. The run keeps them, given or not.
        chosen += ["divergence.weight_norm"]
        if config["env.name"] == "gym":
            chosen += [key for key in config if key.startswith(("net.", "optim."))]
        if config["algo.aux"] == "head" and config["net.name"] not in ("mlp", "conv"):
            config["algo.aux"] = "auto"  # A head if the network offered one, else a network.
        if config["algo.aux"] in ("head", "auto") and config["algo.normalize"]:
            config["algo.aux"] = "network"
        config["given"] = [key for key in config if key not in chosen]
        config |= {"eval.against": "optimal", "features.nested_pixels": False}
        if config["env.name"] == "gym":
            config["env.action_mask"] = False
        if config["net.name"] == "conv":
            config["net.channels_first"] = False
        return config

    def checkpoint(self, saved: Data) -> Data:
        history, runs = saved["history"], saved["runs"]
        if "weight_norm" in history["ends"]:
            # Where the first norm was not kept, 1 gives the limit that this format had.
            first = history["series"].get("weight_norm", torch.ones(1, 1))[0].double()
            history["ends"]["first_weight_norm"] = first.expand_as(history["ends"]["weight_norm"])
        learners = [part["learner"] for part in runs["state"]]
        if "returns" in learners[0]:
            for learner in learners:
                moments = {x: learner["weights"][f"value.{x}"] for x in ("mean", "variance")}
                learner["moments"] = moments
            if saved["weights"]:
                variances = torch.cat([learner["returns"]["variance"] for learner in learners])
                count = len(leaves(saved["weights"])[0])
                saved["weights"]["reward_scale"] = deviation(variances[:count])
        if runs["environments"]:
            runs["environments"] = [*map(self._environment, runs["environments"])]
        return saved

    def weights(self, weights: Data, checkpoints: Callable[[], list[Data]]) -> Data:
        settings = weights["settings"]
        if settings[0].keys() >= {"mean", "variance"}:
            # Runs are told apart by their statistics, which a checkpoint has beside the scale.
            scales = {
                mean.numpy().tobytes(): scale
                for own in (saved["weights"] for saved in checkpoints())
                for mean, scale in zip(
                    own.get("mean", ()), own.get("reward_scale", ()), strict=False
                )
            }
            for own in settings if scales else ():
                found = [scales.get(mean.numpy().tobytes(), 1) for mean in own["mean"]]
                own["reward_scale"] = own["mean"].new_tensor(found)
        return weights | {"wrappers": [[] for _ in settings]}

    def _environment(self, saved: Data) -> Data:
        from torchtd.envs.gym_state import packed

        beginning = {"seed": None, "np_random": saved.pop("generator"), "global": None}
        driver = {"mask": None, "beginning": beginning, "global": None, "checksums": {}}
        unknown = {"attributes": packed({}), "wrappers": packed({}), "hidden": []}
        return saved | unknown | {"driver": packed(driver)}


_FROM_FORMAT = {1: _From1()}
FORMAT = 1 + max(_FROM_FORMAT)


def since(version: int) -> list[Migration]:
    return [_FROM_FORMAT[each] for each in range(version, FORMAT)]
