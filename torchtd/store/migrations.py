"""Brings what an earlier format stored up to the present one, as it is read.

To change what is stored, add a `Migration` to `_FROM_FORMAT`. Two kinds of change need no code
in it: a config key whose default keeps the old behaviour, and a leaf of the runs' state whose
first value suits a run that is under way. The second still needs a new format.
"""

from collections.abc import Callable
from typing import Any

from torchtd.config.flat import Config

type Data = dict[str, Any]


class Migration:
    """From one format to the next. Each method may change its argument."""

    def config(self, config: Config) -> Config:
        return config

    def summary(self, summary: Data) -> Data:
        return summary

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
        if not config["algo.normalize"]:
            chosen += ["algo.normalize"]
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
        import torch  # Reports do without it.

        from torchtd.nets.normalized import deviation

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
                count = len(next(iter(saved["weights"].values())))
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


class _From2(Migration):
    """Format 3 stores what the code of format 2 knew by name, as that stood."""

    NO_GRID = (
        *("given", "metrics", "per_setting", "net.hidden", "optim.betas", "features.low"),
        *("features.high", "algo.interest", "env.policy"),
    )
    IN_ONE_BATCH = (
        *("lam", "rho_clip", "emphasis_beta", "aux_lr_ratio", "beta", "reward_lr_ratio"),
        *(
            "average_from",
            "usage_kappa",
            "usage_initial",
            "epsilon",
            "epsilon_start",
            "temperature",
        ),
        *("temperature_start", "explore_steps", "learning_starts", "lr", "decay_steps", "decay_to"),
    )
    HEADLINES = ("rmsve", "reward_rate", "episode_return", "eval_return", "start_value")
    HIGHER = (*HEADLINES[1:4], "gain", "optimal_actions", "average_reward")

    def config(self, config: Config) -> Config:
        own = "net." if config["net.name"] == "custom" else "?"
        lists = [key for key, x in config.items() if isinstance(x, list)]
        config["listed"] = [x for x in lists if x not in self.NO_GRID and not x.startswith(own)]
        varying = (*config["listed"], *config.get("per_setting", [{}])[0])
        config["batched"] = [x for x in varying if x.partition(".")[2] in self.IN_ONE_BATCH]
        dense = config["algo.normalize"] or config["algo.usage"] or config["algo.rule"] == "lstd"
        return config | {"features.sparse": not dense}

    def summary(self, summary: Data) -> Data:
        labels = {"eval_return": "greedy return", "episode_length": "steps per episode"}
        summary["metrics"] = {
            name: {
                "label": name.upper()
                if name[:3] == "rms"
                else labels.get(name, name.replace("_", " ")),
                "better": "higher"
                if name in self.HIGHER
                else None
                if name == "start_value"
                else "lower",
                "priority": self.HEADLINES.index(name) + 1 if name in self.HEADLINES else 0,
            }
            for name in summary.get("initial", ())
        }
        return summary


class _From3(Migration):
    """Format 4 has new names for one key, and for what a rule carries from step to step. It also
    has a second way to scale rewards."""

    def config(self, config: Config) -> Config:
        old, new = "eval.rollout_seconds", "eval.playout_seconds"
        config["given"] = [new if key == old else key for key in config["given"]]
        config["algo.scale_by"] = "returns"
        return {new if key == old else key: x for key, x in config.items()}

    def checkpoint(self, saved: Data) -> Data:
        runs = saved["runs"]
        learners = [part["learner"] for part in runs["state"]]
        samples = runs["sampler"]["samples"] if runs.get("sampler") else []
        for each in (*learners, *samples):
            each["carried"] = each.pop("memory", {})
        for sample in samples:
            if "signals" in sample["reports"]:
                sample["reports"]["outcome"] = sample["reports"].pop("signals")
        return saved


_FROM_FORMAT = {1: _From1(), 2: _From2(), 3: _From3()}
FORMAT = 1 + max(_FROM_FORMAT)


def since(version: int) -> list[Migration]:
    return [_FROM_FORMAT[each] for each in range(version, FORMAT)]
