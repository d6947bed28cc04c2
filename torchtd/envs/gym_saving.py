"""Saves a driver's environment, and brings another to the same point."""

from contextlib import suppress
from enum import Enum
from typing import Any
from zlib import crc32

import numpy as np

from torchtd.envs.gym_bridge import Driver, stream_seed
from torchtd.envs.gym_state import (
    INNER,
    Attributes,
    Path,
    of_wrappers,
    packed,
    set_generator_state,
    unpacked,
)


class Restored(Enum):
    EXACTLY = "all its state is as it was"
    AS_FAR_AS_SEEN = "it shows the same observation, but some of its state cannot be compared"
    NOT = "it has begun a new episode"


def snapshot(driver: Driver) -> dict[str, Any]:
    """The environment's attributes, and enough to play its unfinished episode again."""
    now = Attributes(driver.env)
    values, changed = now.values_since(driver.as_built), set(now.changed_since(driver.as_built))
    checksums: dict[str, dict[Path, int]] = {"wrappers": {}, "inner": {}, "as built": {}}
    for path, content in now.prints.items():
        part = "as built" if path not in changed else "inner" if path[0] == INNER else "wrappers"
        checksums[part][path] = crc32(content)
    own = {"mask": driver.mask, "beginning": driver.beginning, "global": driver.generators.get()}
    return {
        "actions": list(driver.actions),
        "obs": driver.obs.tolist(),
        "hidden": now.hidden,
        "attributes": packed(values),
        "wrappers": packed(of_wrappers(values)),
        "driver": packed(own | {"checksums": checksums}),
    }


def restore(driver: Driver, saved: dict[str, Any], step: int, by_playing: bool = False) -> Restored:
    """Bring a driver's environment back to a `snapshot`, and say how well that worked.

    If the saved attributes are the whole state, they are written back. Otherwise, or if
    `by_playing` is true, the unfinished episode is played again with the same actions. If that ends
    somewhere else, a new episode begins on a new random stream.
    """
    own = unpacked(saved["driver"])

    def matching() -> set[str]:
        now = {path: crc32(content) for path, content in Attributes(driver.env).prints.items()}
        return {part for part, sums in own["checksums"].items() if sums.items() <= now.items()}

    def verdict() -> Restored:
        exact = not saved["hidden"] and matching() == {"wrappers", "inner", "as built"}
        return Restored.EXACTLY if exact else Restored.AS_FAR_AS_SEEN

    def take_up() -> None:
        driver.obs = np.array(saved["obs"], driver.adapter.dtype)
        driver.actions, driver.mask = list(saved["actions"]), own["mask"]

    if not (saved["hidden"] or by_playing):
        Attributes(driver.env).write(unpacked(saved["attributes"]))
        if matching() >= {"wrappers", "inner"}:
            take_up()
            driver.steps, driver.beginning = step, own["beginning"]
            driver.generators.set(own["global"])
            return verdict()

    same_length = _play_again(driver, own["beginning"], saved["actions"])
    same_obs, same = driver.obs.tolist() == saved["obs"], matching()
    Attributes(driver.env).write(
        unpacked(saved["wrappers" if saved["hidden"] or not by_playing else "attributes"])
    )
    driver.steps = step
    # Wrappers that keep statistics have shown the same state in another way.
    if same_length and (same_obs or ("inner" in same and "wrappers" not in same)):
        if not same_obs:
            take_up()
        return verdict()
    driver.reset(stream_seed(driver.seed, step))
    return Restored.NOT


def imitate(driver: Driver, model: Driver) -> None:
    """Give `driver`'s environment what `model`'s has learned, such as a wrapper's statistics, and
    rid it of what its own earlier episodes left behind. It needs a reset afterwards."""
    theirs, ours = Attributes(model.env), Attributes(driver.env)
    built = driver.as_built.values
    values = {path: built[path] for path in ours.changed_since(driver.as_built) if path in built}
    values |= theirs.values_since(model.as_built)
    ours.write(unpacked(packed(of_wrappers(values) if theirs.hidden else values)))


def _play_again(driver: Driver, beginning: dict[str, Any], actions: list[int]) -> bool:
    if beginning["global"]:
        driver.generators.set(beginning["global"])
    if beginning["np_random"]:
        with suppress(TypeError, ValueError):
            set_generator_state(driver.env.np_random, beginning["np_random"])
    if beginning["np_random"] or beginning["seed"] is not None:
        driver.reset(beginning["seed"])
    for action in actions:
        if driver.mask is not None and not driver.mask[action]:
            return False
        driver.step(action)
    return driver.actions == actions
