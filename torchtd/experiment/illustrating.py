"""The pictures that TensorBoard shows of a finished job."""

import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from torchtd.building.trained import load
from torchtd.config.schema import Setting
from torchtd.pictures import episode, values
from torchtd.pictures.panels import as_png

log = logging.getLogger(__name__)

_STEPS_SHOWN = 200


def pictures(folder: Path, setting: Setting) -> dict[str, bytes]:
    """The pictures that suit the first run, as the bytes of image files by name.

    One that fails is left out, so that it cannot fail the job.
    """
    agent, found = cache(partial(load, folder)), {}
    makers: dict[str, Callable[[], bytes]] = {
        "against_true": lambda: as_png(values.against_true(agent(), setting)),
        "surface": lambda: as_png(values.surface(agent())),
    }
    if "env.id" not in setting.config:  # Gymnasium's may be a device, which should be left alone.
        makers["episode"] = lambda: episode.animate(agent(), steps=_STEPS_SHOWN).gif
    for name, make in makers.items():
        try:
            found[name] = make()
        except Exception:
            log.debug("There is no picture %s", name, exc_info=True)
    return found
