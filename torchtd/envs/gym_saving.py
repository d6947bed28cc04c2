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
    changed = now.values_since(driver.as_built)
    own = {"mask": driver.mask, "beginning": driver.beginning}
    own |= {"global": driver.generators.get(), "checksums": _checksums(now, driver)}
    return {
        "actions": list(driver.actions),
        "obs": driver.obs.tolist(),
        "hidden": now.hidden,
        "attributes": packed(changed),
        "wrappers": packed(of_wrappers(changed)),
        "driver": packed(own),
    }


def restore(driver: Driver, saved: dict[str, Any], step: int, by_playing: bool = False) -> Restored:
    """Write the attributes back if they are the whole state. Otherwise, or `by_playing`, play
    the episode again. If that ends elsewhere, begin a new one on a new random stream."""
    own = unpacked(saved["driver"])

    def matches(part: str) -> bool:
        return bool(own["checksums"]) and (
            _checksums(Attributes(driver.env), driver)[part] == own["checksums"][part]
        )

    def take_up() -> None:
        driver.obs = np.array(saved["obs"], driver.adapter.dtype)
        driver.actions, driver.mask = list(saved["actions"]), own["mask"]

    plain = not (saved["hidden"] or by_playing)
    if plain:
        Attributes(driver.env).write(unpacked(saved["attributes"]))
    if plain and matches("inner") and matches("wrappers"):
        take_up()
        driver.steps, driver.beginning = step, own["beginning"]
        driver.generators.set(own["global"])
        return Restored.EXACTLY

    same_length = _play_again(driver, own["beginning"], saved["actions"])
    same_obs, same_wrappers = driver.obs.tolist() == saved["obs"], matches("wrappers")
    Attributes(driver.env).write(unpacked(saved["wrappers"]))
    driver.steps = step
    # Wrappers that keep statistics have shown the same state in another way.
    if same_length and (same_obs or (not same_wrappers and matches("inner"))):
        if not same_obs:
            take_up()
        exact = not saved["hidden"] and matches("inner") and matches("wrappers")
        return Restored.EXACTLY if exact else Restored.AS_FAR_AS_SEEN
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
        driver.reset(beginning["seed"], keep_generators=True)
    for action in actions:
        if driver.mask is not None and not driver.mask[action]:
            return False
        driver.step(action)
    return driver.actions == actions


def _checksums(now: Attributes, driver: Driver) -> dict[str, int]:
    """Of what has changed since it was built: in the wrappers, and in the environment inside."""
    sums = {"wrappers": 0, "inner": 0}
    for path in now.changed_since(driver.as_built):
        sums["inner" if path[0] == INNER else "wrappers"] += crc32(
            repr(path).encode() + now.prints[path]
        )
    return sums
