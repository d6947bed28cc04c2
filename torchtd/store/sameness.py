"""Whether a config describes the run that a folder holds."""

from torchtd.config.flat import Config
from torchtd.keys import AUTO

MAY_DIFFER = (
    "out",
    "workers",
    "checkpoint_seconds",
    "engine",
    "device",
    "diagnostics.pictures",
    "given",
)
"""Keys that change the results only by rounding."""

DIGESTS = {
    "env.file": "env_file_sha256",
    "env.id": "env_code_sha256",
    "env._target_": "env_target_sha256",
    "env.policy": "env_policy_sha256",
    "algo.rule": "algo_rule_sha256",
    "algo.interest": "algo_interest_sha256",
    "net._target_": "net_code_sha256",
    "features._target_": "features_code_sha256",
    "optim._target_": "optim_code_sha256",
    "metrics": "metrics_code_sha256",
}
"""Each key that names a file or code, and the key that holds the digest of that."""


def differences(stored: Config, config: Config) -> list[str]:
    """What would make `config` give other results, each as a phrase."""
    named, found = {digest: key for key, digest in DIGESTS.items()}, []
    # A problem's file is compared by its content.
    ignored = (*MAY_DIFFER, "env.file", "per_setting", "listed", "batched")
    for key in config | stored:
        old, new = stored.get(key), config.get(key)
        another_budget = key in ("steps", "episodes") and old and new
        left_open = old == AUTO and key not in stored.get("per_setting", [{}])[0]
        # Ignore a key that only one config has and that the user never gave. Either its part has
        # gained the key since, or the part was replaced, which the part's name already shows.
        unasked = key not in (*named, *config["given"], *stored["given"]) and (key in stored) != (
            key in config
        )
        if old == new or key in ignored or another_budget or left_open or unasked:
            continue
        if key not in named:
            found.append(f"{key} was {old}, is {new}")
        elif named[key] == "env.file":
            found.append("the content of env.file has changed")
        elif old and stored[named[key]] == config.get(named[key]):
            found.append(
                f"what {named[key]}={config[named[key]]} names has changed (if that leaves "
                f"its results the same, delete the line {key} from config.yaml)"
            )
    return found
